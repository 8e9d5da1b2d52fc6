/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Coarse figures of the node's GPUs from NVIDIA's management library, which is loaded at run time.
 * A thread of its own reads them, because a call can hang for as long as a GPU does.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define NVML_DEVICE_LIMIT 32
#define NVML_PROCESS_LIMIT 64

struct nvml;

struct nvml_device {
	uint32_t index;
	char uuid[96], name[96];
	int busy_percent; /* how often any kernel was running; -1 if not known, as under MIG */
	pid_t pids[NVML_PROCESS_LIMIT];
	size_t pid_count;
};

struct nvml_reading {
	struct nvml_device devices[NVML_DEVICE_LIMIT];
	size_t count;
};

/* NULL if there is no such library, or this is the static program, which cannot load one. */
struct nvml *nvml_start(void);

/* Does not wait for the thread. Accepts NULL. */
void nvml_stop(struct nvml *nvml);

/* The latest reading, which has no devices if it is stale or @nvml is NULL. */
void nvml_read(struct nvml *nvml, struct nvml_reading *ret_reading);
