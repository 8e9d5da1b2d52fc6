/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the agent needs to know of the processor. The build includes this in each of its files.
 *
 * glibc 2.34 moved these functions into libc under a new version. Asking for their first version,
 * and naming libdl and libpthread when linking, lets the agent load under older releases too.
 */
#pragma once

#include <stdint.h>

#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5")

FIRST_VERSION(dlopen);
FIRST_VERSION(dlsym);
FIRST_VERSION(dlerror);
FIRST_VERSION(pthread_create);
FIRST_VERSION(pthread_detach);

/* The counter that PyTorch's profiler makes CUPTI's clock. */
static inline uint64_t processor_ticks(void)
{
	return __builtin_ia32_rdtsc();
}
