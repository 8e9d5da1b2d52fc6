// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/cuda.h"

#include "daemon/base/text.h"
#include "daemon/target/tasks.h"

/*
 * The driver starts "cuda-EvtHandlr", and threads such as "cuda00001400006". PyTorch starts an
 * autograd thread for each device that the driver has shown it. A fork has none of them.
 */
static bool is_driver_thread(const char *name)
{
	return !strcmp(name, "cuda-EvtHandlr") || text_starts_with(name, "pt_autograd_") ||
	       (text_starts_with(name, "cuda") && strspn(name + 4, "0123456789abcdef") == 11);
}

static bool has_driver_thread(const struct target *target)
{
	struct tasks tasks = {0};
	bool found = false;

	tasks_read(target, &tasks);
	vec_foreach(task, &tasks)
		found |= is_driver_thread(task->name);
	vec_free(&tasks);
	return found;
}

/* /dev/dxg is the GPU under WSL. */
static bool maps_device(const struct maps *maps)
{
	vec_foreach(mapping, &maps->mappings)
		if (text_starts_with(mapping->path, "/dev/nvidia") ||
		    !strcmp(mapping->path, "/dev/dxg"))
			return true;
	return false;
}

struct cuda_use cuda_use_read(const struct target *target, const struct maps *maps)
{
	struct cuda_use use = {
		.runtime = maps_find_image(maps, "libcudart"),
		.driver = maps_find_image(maps, "libcuda.so"),
		.cupti = maps_find_image(maps, "libcupti"),
	};

	/* NVIDIA documents none of these signs, so any one is enough. */
	use.initialised = use.driver && ((maps_device(maps) && !tasks_only_forked(target)) ||
					 has_driver_thread(target));
	return use;
}
