// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/base/map.h"
#include "daemon/target/procfs.h"

#define PF_FORKNOEXEC 0x40

int tasks_read_one(const struct target *target, pid_t tid, struct task *ret_task)
{
	char path[32];
	snprintf(path, sizeof(path), "task/%d/status", tid);
	AUTO_FREE char *status = target_read_proc(target, path, NULL);
	if (!status)
		return -ESRCH;

	*ret_task = (struct task){
		.tid = tid,
		.inner_tid = procfs_last_number(status, "NSpid") ?: tid,
		.state = *procfs_field(status, "State"),
	};
	const char *name = procfs_field(status, "Name");
	snprintf(ret_task->name, sizeof(ret_task->name), "%.*s", (int)strcspn(name, "\n"), name);
	return 0;
}

static DIR *list_threads(const struct target *target)
{
	return procfs_list(target_open_proc(target, O_RDONLY | O_DIRECTORY, "task"));
}

int tasks_read(const struct target *target, struct tasks *tasks)
{
	AUTO(procfs_close) DIR *list = list_threads(target);

	tasks->count = 0;
	for (pid_t tid; (tid = procfs_next_number(list)) >= 0;) {
		struct task task;
		if (!tasks_read_one(target, tid, &task))
			vec_push(tasks, task);
	}
	return tasks->count ? 0 : -ESRCH;
}

const struct task *tasks_find_inner(const struct tasks *tasks, pid_t inner_tid)
{
	vec_foreach(task, tasks)
		if (task->inner_tid == inner_tid)
			return task;
	return NULL;
}

void pids_read_all(struct pids *pids)
{
	AUTO(procfs_close) DIR *list = opendir("/proc");

	pids->count = 0;
	for (pid_t pid; (pid = procfs_next_number(list)) >= 0;)
		vec_push(pids, pid);
}

pid_t pids_parent(pid_t pid)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	AUTO_FREE char *stat = procfs_read(AT_FDCWD, path, NULL);

	return stat ? atoi(procfs_stat_field(stat, STAT_PARENT)) : 0;
}

/* The kernel's lists of children are optional, and skip entries while children exit. */
void pids_read_descendants(const struct target *target, struct pids *pids)
{
	struct pids all = {0};
	struct map first_child = {0}, next_sibling = {0};

	pids_read_all(&all);
	for (size_t i = all.count; i-- > 0;) {
		if (all.items[i] == target_pid(target))
			continue;
		uint64_t *first = map_at(&first_child, pids_parent(all.items[i]));
		*map_at(&next_sibling, all.items[i]) = *first;
		*first = all.items[i];
	}

	pids->count = 0;
	pid_t parent = target_pid(target);
	for (size_t visited = 0; parent; visited++) {
		for (pid_t child = map_get(&first_child, parent); child;
		     child = map_get(&next_sibling, child))
			vec_push(pids, child);
		parent = visited < pids->count ? pids->items[visited] : 0;
	}
	if (!target_alive(target))
		pids->count = 0;

	map_free(&first_child);
	map_free(&next_sibling);
	vec_free(&all);
}

bool tasks_only_forked(const struct target *target)
{
	AUTO_FREE char *stat = target_read_proc(target, "stat", NULL);

	return stat && (strtoul(procfs_stat_field(stat, STAT_FLAGS), NULL, 10) & PF_FORKNOEXEC);
}

int64_t tasks_age_ns(const struct target *target)
{
	AUTO_FREE char *stat = target_read_proc(target, "stat", NULL);
	if (!stat)
		return INT64_MAX;

	int64_t ticks = strtoll(procfs_stat_field(stat, STAT_START_TIME), NULL, 10);
	return clock_ns(CLOCK_BOOTTIME) - ticks * (SECOND / sysconf(_SC_CLK_TCK));
}
