// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/family.h"

#include <errno.h>

#include "daemon/base/clock.h"
#include "daemon/link/link.h"
#include "daemon/target/cuda.h"
#include "daemon/target/tasks.h"

/* Each costs a few descriptors. */
enum {
	RELATIVE_LIMIT = 4096
};

/* Reading a process's mappings holds up its own mmap() calls for a moment, so it is rationed. */
#define PROGRAM_LOOK_NS (150 * MILLISECOND)
#define SLOWEST_LOOK_NS (2 * SECOND)
#define BUSY_PERIOD_NS (400 * MILLISECOND)
/* Time enough for a wrapper script, such as a pyenv shim, to start Python. */
#define NEWBORN_NS (2 * SECOND)

static struct relative *adopt(struct family *family, struct target *target)
{
	struct relative *relative = xcalloc(1, sizeof(*relative));

	relative->target = target;
	relative->born_ns = monotonic_ns();
	relative->auxv = target_read_proc(target, "auxv", &relative->auxv_bytes);
	vec_push(&family->relatives, relative);
	return relative;
}

static void relative_free(struct relative *relative)
{
	target_free(relative->target);
	free(relative->auxv);
	free(relative);
}

static struct relative *find(const struct family *family, pid_t pid)
{
	vec_foreach(relative, &family->relatives)
		if (!(*relative)->gone && target_pid((*relative)->target) == pid)
			return *relative;
	return NULL;
}

int family_add_root(struct family *family, pid_t pid, struct error *err)
{
	AUTO(target_free) struct target *target = NULL;
	int rc = target_open(pid, &target, err);

	if (rc < 0)
		return rc;
	if (!find(family, target_pid(target)))
		adopt(family, MOVE(target))->root = true;
	return 0;
}

void family_free(struct family *family)
{
	vec_foreach(relative, &family->relatives)
		relative_free(*relative);
	vec_free(&family->relatives);
}

/* The auxiliary vector holds addresses that are drawn anew for each program. */
static bool has_run_exec(const struct relative *relative)
{
	size_t size_bytes = 0;
	AUTO_FREE char *auxv = target_read_proc(relative->target, "auxv", &size_bytes);

	return auxv && size_bytes && relative->auxv &&
	       (size_bytes != relative->auxv_bytes ||
		memcmp(auxv, relative->auxv, size_bytes) != 0);
}

static bool is_permitted(const struct family *family, const struct target *target, bool is_new)
{
	return !family->permits || family->permits(family->context, target, is_new);
}

/* NULL if the process has gone, or is not permitted. */
static struct relative *adopt_pid(struct family *family, pid_t pid)
{
	AUTO(target_free) struct target *target = NULL;

	if (target_open(pid, &target, NULL) < 0 || !is_permitted(family, target, true))
		return NULL;
	return adopt(family, MOVE(target));
}

static void notice_departures(struct family *family)
{
	size_t count = family->relatives.count;

	for (size_t i = 0; i < count; i++) {
		struct relative *old = family->relatives.items[i];

		if (old->gone || (target_alive(old->target) && !has_run_exec(old) &&
				  is_permitted(family, old->target, false)))
			continue;
		old->gone = true;

		struct relative *successor = target_alive(old->target)
						     ? adopt_pid(family, target_pid(old->target))
						     : NULL;
		if (successor)
			successor->root = old->root;
	}
}

static void forget_departed(struct family *family)
{
	size_t kept = 0;

	vec_foreach(relative, &family->relatives)
		if ((*relative)->parent && (*relative)->parent->gone)
			(*relative)->parent = NULL;
	vec_foreach(relative, &family->relatives) {
		if ((*relative)->gone && !(*relative)->member)
			relative_free(*relative);
		else
			family->relatives.items[kept++] = *relative;
	}
	family->relatives.count = kept;
}

static void find_parent(const struct family *family, struct relative *relative)
{
	if (!relative->gone && !relative->parent)
		relative->parent = find(family, pids_parent(target_pid(relative->target)));
}

/* An orphan stays in the family, and so do its own children. */
static void find_newcomers(struct family *family)
{
	struct pids below = {0};

	for (size_t i = 0; i < family->relatives.count; i++) {
		struct relative *top = family->relatives.items[i];

		find_parent(family, top);
		if (top->gone || top->parent)
			continue;
		pids_read_descendants(top->target, &below);
		vec_foreach(pid, &below)
			if (*pid != getpid() && !find(family, *pid) &&
			    family->relatives.count < RELATIVE_LIMIT)
				adopt_pid(family, *pid);
	}
	vec_free(&below);
}

bool family_is_launcher(const char *program)
{
	static const char *const launchers[] = {
		"torchrun",  "torch.distributed.run",	  "torch.distributed.launch", "accelerate",
		"deepspeed", "deepspeed.launcher.launch",
	};

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
		if (!strcmp(program, launchers[i]))
			return true;
	return false;
}

static bool is_worker(const struct target *target)
{
	static const char start_up[] = "from multiprocessing.";
	size_t size_bytes = 0;
	AUTO_FREE char *words = target_read_proc(target, "cmdline", &size_bytes);

	return tasks_only_forked(target) ||
	       (words && memmem(words, size_bytes, start_up, strlen(start_up)));
}

static bool has_python_above(const struct relative *relative)
{
	for (relative = relative->parent; relative; relative = relative->parent)
		if (relative_is_python(relative))
			return true;
	return false;
}

static void classify(const struct family *family, struct relative *relative)
{
	pid_t pid = target_pid(relative->target);
	int rc = python_interpreter_find(pid, &relative->python, &relative->refusal);
	bool closed = rc == -EPERM || rc == -EACCES;

	relative->refusal_rc = rc;
	relative->readable = rc == 0;
	if (rc == -ENOEXEC || rc == -ESRCH) {
		relative->kind = RELATIVE_OTHER;
	} else if (rc == -EAGAIN) {
		relative->kind = RELATIVE_STARTING;
	} else if (rc < 0 && !(closed && !family->ignore_agents && link_agent_present(pid))) {
		relative->kind = RELATIVE_REFUSED;
	} else {
		identity_read(relative->target, &relative->identity);
		relative->kind = RELATIVE_PROGRAM;
		if (!relative->root && has_python_above(relative) && is_worker(relative->target))
			relative->kind = RELATIVE_WORKER;
		else if (family_is_launcher(relative->identity.program))
			relative->kind = RELATIVE_LAUNCHER;
	}
}

static void look_at_python(const struct family *family, struct relative *relative)
{
	AUTO(maps_free) struct maps *maps = NULL;
	int64_t before_ns = monotonic_ns();

	if (maps_read(relative->target, &maps, NULL) < 0)
		return;
	relative->uses_cuda = cuda_use_read(relative->target, maps).initialised;
	if (!relative->uses_cuda)
		relative->no_cuda_ns = before_ns;
	if (!relative->has_agent && !family->ignore_agents)
		relative->has_agent = link_agent_present(target_pid(relative->target));
}

static void measure_load(struct relative *relative, int64_t now_ns)
{
	int64_t period_ns = now_ns - relative->cpu_read_ns;
	struct timespec used;
	clockid_t clock;

	if (period_ns < BUSY_PERIOD_NS ||
	    clock_getcpuclockid(target_pid(relative->target), &clock) != 0 ||
	    clock_gettime(clock, &used) < 0)
		return;

	int64_t cpu_ns = used.tv_sec * SECOND + used.tv_nsec;
	relative->busy = relative->cpu_read_ns && cpu_ns - relative->cpu_ns > period_ns / 20;
	relative->cpu_ns = cpu_ns;
	relative->cpu_read_ns = now_ns;
}

static void look(const struct family *family, struct relative *relative, int64_t now_ns)
{
	if (relative->gone || now_ns < relative->next_look_ns)
		return;
	if (!relative_is_python(relative))
		classify(family, relative);
	if (relative_is_python(relative) && !relative->uses_cuda)
		look_at_python(family, relative);
	if (relative_is_python(relative))
		measure_load(relative, now_ns);

	/* A young process is the likeliest to turn into something else. */
	int64_t slowest_ns = relative->kind == RELATIVE_PROGRAM ? PROGRAM_LOOK_NS : SLOWEST_LOOK_NS;
	relative->next_look_ns = now_ns + MIN((now_ns - relative->born_ns) / 4, slowest_ns);
}

void family_refresh(struct family *family, int64_t now_ns)
{
	notice_departures(family);
	forget_departed(family);
	find_newcomers(family);
	vec_foreach(relative, &family->relatives)
		look(family, *relative, now_ns);
}

static bool is_below(const struct relative *relative, const struct relative *ancestor)
{
	for (relative = relative->parent; relative; relative = relative->parent)
		if (relative == ancestor)
			return true;
	return false;
}

/* Whether the job's real work seems to be done by a process below @relative. */
static bool delegates(const struct family *family, const struct relative *relative)
{
	vec_foreach(other, &family->relatives) {
		bool works = (*other)->uses_cuda ||
			     (!relative->uses_cuda && (*other)->kind == RELATIVE_PROGRAM);

		if (works && !(*other)->gone && is_below(*other, relative))
			return true;
	}
	return false;
}

bool family_wants(const struct family *family, const struct relative *relative)
{
	if (relative->gone || !relative_is_python(relative) || relative->kind == RELATIVE_LAUNCHER)
		return false;
	/* Merely asking whether there is a GPU starts CUDA, and launchers do ask. */
	if (relative->uses_cuda)
		return relative->recorded || relative->busy || !delegates(family, relative);
	if (relative->kind != RELATIVE_PROGRAM)
		return false;

	bool helps = false;
	for (const struct relative *above = relative->parent; above && !relative->root;
	     above = above->parent) {
		if (above->uses_cuda && above->recorded)
			return false;
		helps |= above->recorded;
	}
	if (relative->busy)
		return true;
	return !delegates(family, relative) && (relative->recorded || !helps);
}

static int check_root(const struct family *family, const struct relative *root, struct error *err)
{
	const struct relative *nearest = root;

	vec_foreach(other, &family->relatives) {
		if (*other != root && !is_below(*other, root))
			continue;
		if (relative_is_python(*other) || (*other)->kind == RELATIVE_STARTING)
			return 0;
		if ((*other)->kind == RELATIVE_REFUSED && nearest->kind != RELATIVE_REFUSED)
			nearest = *other;
	}
	if (err)
		*err = nearest->refusal;
	return nearest->refusal_rc;
}

int family_check(const struct family *family, struct error *err)
{
	if (!family->relatives.count) {
		error_say(err, 0, "the job exited before anything was recorded");
		return error_hint(err, -ESRCH,
				  "profile a short job with 'gpusampd run -- COMMAND'");
	}
	vec_foreach(relative, &family->relatives) {
		int rc = (*relative)->root ? check_root(family, *relative, err) : 0;

		if (rc < 0)
			return rc;
	}
	return 0;
}

bool family_is_premature(pid_t pid)
{
	AUTO(target_free) struct target *target = NULL;
	struct family family = {.ignore_agents = true};

	if (target_open(pid, &target, NULL) < 0 || tasks_age_ns(target) >= NEWBORN_NS)
		return false;
	adopt(&family, MOVE(target))->root = true;
	family_refresh(&family, monotonic_ns());

	/* In the middle of an exec, a process looks as if it had gone. */
	int rc = family.relatives.count ? family_check(&family, NULL) : 0;
	family_free(&family);
	return rc == -ENOEXEC || rc == -ESRCH;
}
