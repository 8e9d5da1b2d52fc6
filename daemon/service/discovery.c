// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/discovery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>

#include "daemon/base/clock.h"
#include "daemon/python/interpreter.h"
#include "daemon/session/family.h"
#include "daemon/target/cuda.h"
#include "daemon/target/procfs.h"
#include "daemon/target/tasks.h"

/* A process that has run, and seems unchanged, is still looked at once in this many scans. */
#define THOROUGH_SCANS 16
/* In a mark: the process was passed over twice, so it was not caught in mid-change. */
#define MARK_SETTLED 1
/* Beside a CPU time: the process has run since it was last looked at. */
#define RAN_UNSEEN 1

enum wish discovery_wish(const struct target *target)
{
	AUTO_FREE char *value = identity_getenv(target, "GPUSAMPD_SERVICE");

	if (!value || !value[0])
		return WISH_NONE;
	if (!strcmp(value, "on") || !strcmp(value, "1"))
		return WISH_ON;
	if (!strcmp(value, "no-inject"))
		return WISH_NO_INJECT;
	/* Whoever misspells it most likely wants to be left alone. */
	return strcmp(value, "full") ? WISH_OFF : WISH_FULL;
}

bool discovery_chooses(const struct config *config, const struct target *target,
		       const struct identity *identity)
{
	if ((config->include.conditions.count &&
	     !rules_match(&config->include, target, identity)) ||
	    rules_match(&config->exclude, target, identity))
		return false;

	enum wish wish = discovery_wish(target);
	return wish == WISH_NONE ? !config->opt_in : wish != WISH_OFF;
}

static bool is_python_with_cuda(const struct target *target)
{
	AUTO(maps_free) struct maps *maps = NULL;
	struct python_interpreter python;

	if (maps_read(target, &maps, NULL) < 0 || !cuda_use_read(target, maps).initialised)
		return false;

	/* One that cannot be profiled counts, so that the log comes to say why. */
	int rc = python_interpreter_find(target_pid(target), &python, NULL);
	return rc == 0 || rc == -ENOTSUP || rc == -EPERM;
}

/* Returns whether it is a job. */
static bool consider(pid_t pid, const struct config *config, struct discovery_client *client)
{
	AUTO(target_free) struct target *target = NULL;
	struct identity identity;

	if (target_open(pid, &target, NULL) < 0)
		return false;
	identity_read(target, &identity);
	if (!discovery_chooses(config, target, &identity) || family_is_launcher(identity.program) ||
	    !is_python_with_cuda(target))
		return false;
	client->found(client, MOVE(target), &identity);
	return true;
}

/*
 * Reading a process's mappings holds it up for a moment, while its stat file is cheap. Starting
 * CUDA changes this mark, and so does a new process with the old PID. 0 for a kernel thread.
 */
static uint64_t read_mark(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	AUTO_FREE char *stat = procfs_read(AT_FDCWD, path, NULL);
	uint64_t mark = stat ? strtoull(procfs_stat_field(stat, STAT_ADDRESS_SPACE), NULL, 10) : 0;
	if (!mark)
		return 0;

	mark = mark * 1000003 + strtoull(procfs_stat_field(stat, STAT_START_TIME), NULL, 10);
	mark = mark * 1000003 + strtoull(procfs_stat_field(stat, STAT_THREADS), NULL, 10);
	return mark << 1;
}

/*
 * Cheaper still, and enough for most processes: one that has not run cannot have changed. The
 * lowest bit is left free. 0 only if it is not known.
 */
static uint64_t read_cpu_time(pid_t pid)
{
	struct timespec time;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &time) < 0)
		return 0;
	return (uint64_t)(time.tv_sec * SECOND + time.tv_nsec + 1) << 1;
}

/* Notes in @next how the process looks, unless it is a job. */
static void visit(const struct discovery *last, struct discovery *next, pid_t pid,
		  const struct config *config, struct discovery_client *client)
{
	uint64_t old_mark = map_get(&last->marks, pid), old_time = map_get(&last->cpu_times, pid);
	uint64_t time = read_cpu_time(pid);
	bool ran = !time || time != (old_time & ~RAN_UNSEEN);
	bool unseen = ran || (old_time & RAN_UNSEEN);
	uint64_t mark = ran ? read_mark(pid) : old_mark & ~MARK_SETTLED;
	bool due = mark && (old_mark != (mark | MARK_SETTLED) ||
			    (unseen && (next->scans + pid) % THOROUGH_SCANS == 0));

	if (due && consider(pid, config, client))
		return;
	*map_at(&next->marks, pid) =
		(old_mark & ~MARK_SETTLED) == mark ? mark | MARK_SETTLED : mark;
	*map_at(&next->cpu_times, pid) = unseen && !due ? time | RAN_UNSEEN : time;
}

void discovery_scan(struct discovery *discovery, const struct config *config,
		    struct discovery_client *client)
{
	struct discovery next = {.scans = discovery->scans + 1};
	struct pids pids = {0};

	pids_read_all(&pids);
	vec_foreach(pid, &pids)
		if (!client->has(client, *pid))
			visit(discovery, &next, *pid, config, client);
	vec_free(&pids);
	discovery_forget(discovery);
	*discovery = next;
}

void discovery_forget(struct discovery *discovery)
{
	map_free(&discovery->marks);
	map_free(&discovery->cpu_times);
}
