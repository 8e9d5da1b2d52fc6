// SPDX-License-Identifier: Apache-2.0
#include "cli/export/labels.h"

#include "daemon/report/kernel_name.h"

char *label_process(const struct catalog *catalog, uint32_t id)
{
	const struct process *process = &catalog->processes.items[id];
	const char *program = catalog_text(catalog, process->program);

	if (process->rank >= 0)
		return xasprintf("%s (rank %d, pid %d)", program, process->rank, process->pid);
	return xasprintf("%s (pid %d)", program, process->pid);
}

char *label_thread(const struct catalog *catalog, uint32_t id)
{
	const struct thread *thread = &catalog->threads.items[id];

	return xasprintf("%s %lld", thread->name ? catalog_text(catalog, thread->name) : "thread",
			 (long long)thread->tid);
}

char *label_stream(const struct catalog *catalog, uint32_t device, uint32_t stream)
{
	if (stream == UINT32_MAX)
		return xasprintf("GPU %u", catalog->devices.items[device].index);
	return xasprintf("GPU %u stream %u", catalog->devices.items[device].index, stream);
}

char *label_operation(const struct catalog *catalog, uint32_t name, enum operation_type type)
{
	static const char *const unnamed[OPERATION_TYPES] = {"kernel", "upload", "download",
							     "copy on the device", "memset"};

	return name ? kernel_name_shorten(catalog_text(catalog, name)) : xstrdup(unnamed[type]);
}

const char *label_wait(enum wait_kind kind)
{
	static const char *const names[] = {[WAIT_NONE] = "",
					    [WAIT_SYNC] = "sync",
					    [WAIT_COPY] = "copy",
					    [WAIT_QUEUE_FULL] = "queue_full",
					    [WAIT_MEMORY] = "memory"};

	return names[kind];
}

const char *label_state(enum host_state state)
{
	static const char *const words[HOST_STATES] = {
		[HOST_CPU] = "on the CPU",
		[HOST_GIL] = "waiting for the GIL",
		[HOST_LOCK] = "waiting for a lock or a queue",
		[HOST_IO] = "waiting for I/O",
		[HOST_SLEEP] = "sleeping",
		[HOST_RUN_QUEUE] = "waiting for a CPU",
		[HOST_OFF_CPU] = "off the CPU",
		[HOST_UNDETERMINED] = "host code",
		[HOST_EXITED] = "exited",
	};

	return words[state];
}
