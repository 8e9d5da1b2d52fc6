// SPDX-License-Identifier: Apache-2.0
/*
 * Works in rounds. Each takes a fresh look at the job, then tries its threads in turn until one is
 * at a safe moment. Loading and calling take a round each, which keeps each pause short.
 */
#include "daemon/inject/inject.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ptrace.h>

#include "daemon/base/clock.h"
#include "daemon/inject/library.h"
#include "daemon/inject/seccomp.h"
#include "daemon/inject/tracer.h"
#include "daemon/target/procfs.h"
#include "daemon/target/tasks.h"

#define DEFAULT_TIMEOUT_NS (5 * SECOND)
#define ROUND_NS (50 * MILLISECOND)
#define CHOOSY_NS (200 * MILLISECOND)
#define STOP_TIMEOUT_NS SECOND
#define RETRY_NS (200 * MICROSECOND)
/* Threads that the library starts inherit the borrowed one's priority and CPUs. */
#define MAIN_THREAD_TRIES 8

/* What a step gives if it neither fails nor finishes the work. */
enum {
	NEXT_THREAD = 1,
	NEXT_ROUND
};

struct injection {
	const struct target *target;
	const struct inject_request *request;
	struct inject_result result;
	struct error error;
	int64_t choosy_until_ns, deadline_ns;
	const char *obstacle; /* what the main thread was last seen doing */

	/* Of the current round. */
	struct scene scene;
	struct tasks tasks;
	uint64_t entry; /* 0 while the library is not loaded */
	int rc;
};

static int explain_stopped(pid_t pid, struct error *err)
{
	error_say(err, 0, "process %d is stopped", pid);
	return error_hint(err, -EAGAIN, "continue it first, with 'fg' or 'kill -CONT %d'", pid);
}

static int explain_exit(pid_t pid, struct error *err)
{
	error_say(err, 0, "process %d exited while gpusampd was attaching", pid);
	return error_hint(err, -ESRCH, "record a short job from its start, with 'gpusampd run'");
}

static int check_status(const struct target *target, const char *status, struct error *err)
{
	pid_t pid = target_pid(target);
	long tracer = procfs_number(status, "TracerPid");

	if (tracer) {
		error_say(err, 0, "process %d is being traced by process %ld", pid, tracer);
		return error_hint(err, -EBUSY,
				  "detach that debugger or tracer, or use --no-inject");
	}
	if (*procfs_field(status, "State") == 'T')
		return explain_stopped(pid, err);
	if (cpu_has_shadow_stack(status)) {
		error_say(err, 0, "process %d has a shadow stack, which an injection would violate",
			  pid);
		return error_hint(err, -ENOTSUP,
				  "start the job with 'gpusampd run', or use --no-inject");
	}
	return seccomp_check(target, 0, status, err);
}

static int check_process(const struct target *target, struct error *err)
{
	AUTO_FREE char *status = target_read_proc(target, "status", NULL);

	if (!status || !target_alive(target))
		return explain_exit(target_pid(target), err);
	return check_status(target, status, err) ?: target_check_memory(target, err);
}

static int use_thread(struct injection *injection, struct borrow *borrow)
{
	const struct inject_request *request = injection->request;
	int rc = borrow_prepare(borrow);
	if (rc < 0)
		return rc == -EFAULT ? NEXT_ROUND : rc;

	if (injection->entry) {
		/* It may have belonged to a dlopen() that was still running, and then failed. */
		char byte;
		if (pread(injection->scene.memory_fd, &byte, 1, injection->entry) != 1)
			return NEXT_ROUND;
		struct borrow_call call = {.function = injection->entry,
					   .first = request->argument};
		return borrow_call(borrow, call, &injection->result.value);
	}

	rc = library_load(borrow, request, &injection->error);
	if (rc == -EDEADLK) {
		injection->obstacle = "loading a library";
		return NEXT_ROUND;
	}
	if (rc < 0)
		return rc;
	injection->result.loaded = rc;
	injection->choosy_until_ns = monotonic_ns() + CHOOSY_NS;
	injection->deadline_ns = MAX(injection->deadline_ns, monotonic_ns() + SECOND);
	return NEXT_ROUND;
}

static int judge_thread(struct injection *injection, struct borrow *borrow, const char *status)
{
	const char *objection = moment_objection(&injection->scene, &borrow->saved);

	if (objection && borrow->tid == target_pid(injection->target))
		injection->obstacle = objection;
	if (objection)
		return NEXT_THREAD;
	return seccomp_check(injection->target, borrow->tid, status, &injection->error)
		       ?: use_thread(injection, borrow);
}

/* A failure here that leaves the thread traced ends the round, and with it the tracer. */
static int visit_thread(struct injection *injection, struct borrow *borrow, const char *status)
{
	int64_t start_ns = monotonic_ns();
	int rc = borrow_stop(borrow, start_ns + STOP_TIMEOUT_NS);
	injection->result.tries++;
	if (rc == -ETIMEDOUT || rc == -ESRCH)
		return NEXT_ROUND;

	if (rc == -EAGAIN)
		explain_stopped(target_pid(injection->target), &injection->error);
	else if (rc == -EINTR)
		rc = NEXT_THREAD;
	else if (!rc)
		rc = judge_thread(injection, borrow, status);

	if (rc != -ETIMEDOUT && borrow_give_back(borrow) < 0 && rc == NEXT_THREAD)
		rc = NEXT_ROUND;
	injection->result.pause_ns = MAX(injection->result.pause_ns, monotonic_ns() - start_ns);
	return rc == -ESRCH ? NEXT_ROUND : rc;
}

static int explain_refusal(struct injection *injection, const char *status)
{
	/* Exiting, or taken by another tracer since the round began. */
	if (!status || strchr("ZX", *procfs_field(status, "State")) ||
	    procfs_number(status, "TracerPid"))
		return NEXT_THREAD;
	return target_explain_denial(injection->target, "trace", &injection->error);
}

static int try_thread(struct injection *injection, pid_t tid)
{
	if (!moment_allows_stop(&injection->scene, tid, injection->scene.choosy))
		return NEXT_THREAD;

	/* Read afterwards, the status also proves that the id still is one of this job's. */
	int rc = ptrace(PTRACE_SEIZE, tid, NULL, (long)PTRACE_O_TRACESYSGOOD) < 0 ? -errno : 0;
	char path[32];
	snprintf(path, sizeof(path), "task/%d/status", tid);
	AUTO_FREE char *status = target_read_proc(injection->target, path, NULL);
	if (rc < 0)
		return rc == -ESRCH ? NEXT_THREAD : explain_refusal(injection, status);
	if (!status || cpu_has_shadow_stack(status))
		return NEXT_ROUND;

	AUTO_FREE struct borrow *borrow = xcalloc(1, sizeof(*borrow));
	borrow->scene = &injection->scene;
	borrow->tid = tid;
	return visit_thread(injection, borrow, status);
}

static void try_threads(void *context)
{
	struct injection *injection = context;
	const struct tasks *tasks = &injection->tasks;
	int64_t end_ns = monotonic_ns() + ROUND_NS;
	size_t other = injection->result.tries;

	injection->rc = NEXT_THREAD;
	for (size_t i = 0; injection->rc == NEXT_THREAD && (!i || monotonic_ns() < end_ns); i++) {
		size_t index = i < MAIN_THREAD_TRIES || i % 2 ? 0 : other++ % tasks->count;
		injection->rc = try_thread(injection, tasks->items[index].tid);
		if (injection->rc == NEXT_THREAD)
			nap(RETRY_NS);
	}
}

static int find_entry(struct injection *injection)
{
	const struct inject_request *request = injection->request;
	const struct mapping *first = library_find(injection->scene.maps, request->name);
	pid_t pid = target_pid(injection->target);

	injection->scene.library = first;
	injection->entry = 0;
	if (!first && !request->library)
		return error_say(&injection->error, -ENOENT, "process %d has not loaded %s", pid,
				 request->name);
	if (!first)
		return 0;

	AUTO(image_free) struct image *image = NULL;
	int rc = image_open(injection->target, first, &image, &injection->error);
	if (rc < 0)
		return rc;
	injection->entry = image_address(image, request->entry);
	if (injection->entry)
		return 0;
	error_say(&injection->error, 0, "the %s in process %d has no function %s", request->name,
		  pid, request->entry);
	return error_hint(
		&injection->error, -ENOENT,
		"use the version of gpusampd that first attached to it, or restart the job");
}

static int run_round(struct injection *injection)
{
	const struct target *target = injection->target;
	struct error *err = &injection->error;

	/* Opened before the maps are read, so that it goes dead if an exec makes them wrong. */
	AUTO_CLOSE int memory_fd = target_open_proc(target, O_RDWR, "mem");
	if (memory_fd >= 0 && flock(memory_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		injection->obstacle = "in the hands of another gpusampd";
		return NEXT_ROUND;
	}
	int rc = check_process(target, err);
	if (rc < 0)
		return rc;
	if (memory_fd == -EACCES || memory_fd == -EPERM)
		return target_explain_denial(target, "trace", err);

	/* A process that is exiting or in exec has no maps; the next round tells which it was. */
	AUTO(maps_free) struct maps *maps = NULL;
	if (memory_fd < 0 || maps_read(target, &maps, NULL) < 0 ||
	    tasks_read(target, &injection->tasks) < 0)
		return NEXT_ROUND;

	injection->scene = (struct scene){
		.target = target,
		.maps = maps,
		.memory_fd = memory_fd,
		.choosy = monotonic_ns() < injection->choosy_until_ns,
	};
	rc = glibc_find(target, maps, &injection->scene.glibc, err) ?: find_entry(injection);
	char byte;
	if (rc == -EINPROGRESS || pread(memory_fd, &byte, 1, 0) == 0) {
		injection->obstacle = "starting up";
		return NEXT_ROUND;
	}

	struct tracer tracer;
	rc = rc ?: tracer_start(&tracer, try_threads, injection);
	if (rc < 0)
		return rc;
	tracer_finish(&tracer);
	return injection->rc;
}

static int explain_failure(const struct injection *injection, int rc, struct error *err)
{
	pid_t pid = target_pid(injection->target);

	if (rc == -ESRCH || !target_alive(injection->target))
		return explain_exit(pid, err);
	if (rc > 0) {
		error_say(err, 0,
			  "found no safe moment to load a library into process %d: it is %s", pid,
			  injection->obstacle);
		rc = -ETIMEDOUT;
	} else if (injection->error.message[0]) {
		if (err)
			*err = injection->error;
		return rc;
	} else if (rc == -ETIMEDOUT) {
		error_say(err, 0,
			  "a call into process %d is taking too long; it will finish by itself",
			  pid);
	} else if (rc == -EFAULT) {
		error_say(err, 0,
			  "the library crashed in process %d, whose thread has been restored", pid);
	} else {
		error_set(err, rc, "cannot load a library into process %d", pid);
	}
	return error_hint(err, rc,
			  "try again, use --no-inject, or start the job with 'gpusampd run'");
}

struct errand {
	const struct target *target;
	const struct inject_request *request;
	pid_t caller;

	int rc;
	struct inject_result result;
	struct error error;
};

static void run_rounds(void *context)
{
	struct errand *errand = context;
	int64_t start_ns = monotonic_ns();
	struct injection injection = {
		.target = errand->target,
		.request = errand->request,
		.choosy_until_ns = start_ns + CHOOSY_NS,
		.deadline_ns = start_ns + (errand->request->timeout_ns ?: DEFAULT_TIMEOUT_NS),
		.obstacle = "waiting in the kernel",
	};

	int rc;
	while ((rc = run_round(&injection)) > 0 && monotonic_ns() < injection.deadline_ns &&
	       (getpid() == errand->caller || getppid() == errand->caller)) {
		injection.error = (struct error){0};
		nap(MILLISECOND);
	}
	vec_free(&injection.tasks);
	errand->result = injection.result;
	errand->rc = rc ? explain_failure(&injection, rc, &errand->error) : 0;
}

int inject_call(const struct target *target, const struct inject_request *request,
		struct inject_result *ret_result, struct error *err)
{
	struct errand errand = {.target = target, .request = request, .caller = getpid()};
	int rc = tracer_run_apart(run_rounds, &errand, sizeof(errand));
	if (rc == -ECANCELED)
		return error_say(err, rc, "the injection into process %d was killed",
				 target_pid(target));

	/* Yama may let us trace our own child, and not let its sibling. */
	if (rc < 0 || errand.rc == -EPERM)
		run_rounds(&errand);
	if (!errand.rc)
		*ret_result = errand.result;
	else if (err)
		*err = errand.error;
	return errand.rc;
}

int inject_check(const struct target *target, struct error *err)
{
	AUTO(maps_free) struct maps *maps = NULL;
	struct glibc glibc;
	int rc = check_process(target, err)
			 ?: maps_read(target, &maps, err) ?: glibc_find(target, maps, &glibc, err);

	return rc == -EINPROGRESS ? 0 : rc;
}

bool inject_is_loaded(const struct target *target, const char *name)
{
	AUTO(maps_free) struct maps *maps = NULL;

	return !maps_read(target, &maps, NULL) && library_find(maps, name);
}
