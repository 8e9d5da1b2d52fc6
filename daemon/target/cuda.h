/* SPDX-License-Identifier: Apache-2.0 */
/* How far a process has got with CUDA, as far as that shows from outside. */
#pragma once

#include "daemon/target/maps.h"

struct cuda_use {
	bool runtime; /* libcudart is mapped, as it is after a mere `import torch` */
	bool driver;  /* libcuda is mapped */
	bool cupti;   /* libcupti is mapped */
	/* The driver has been started in this very process, not in one that it was forked from. */
	bool initialised;
};

struct cuda_use cuda_use_read(const struct target *target, const struct maps *maps);
