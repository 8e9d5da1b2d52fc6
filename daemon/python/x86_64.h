/* SPDX-License-Identifier: Apache-2.0 */
/* What reading CPython depends on the processor for. */
#pragma once

#define PYTHON_LAYOUTS_FILE "daemon/python/layouts_x86_64.def"

/* Where glibc's struct pthread has kept the kernel's thread id since 2.5. */
#define PTHREAD_TID_OFFSET 0x2d0
