/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A thread that has not run since the last look is still where it was, which one small read shows.
 * A thread that has long been idle is looked at in only one round out of several. That round is
 * drawn at random and stands for them all, so that the estimate stays unbiased.
 */
#include "daemon/sampler/polling.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/base/clock.h"
#include "daemon/sampler/look.h"

#define IDLE_AFTER_ROUNDS 20
#define IDLE_STRIDE_ROUNDS 8
#define IDLE_STRIDE_LIMIT_ROUNDS 32
#define IDLE_LOOKS_A_ROUND 4
#define SCAN_NS (100 * MILLISECOND)
#define QUEUE_DEBT_LIMIT_NS (200 * MILLISECOND)

static void add_thread(struct sampler_process *process, pid_t tid, int64_t now_ns)
{
	struct task task;

	if (tasks_read_one(process->target, tid, &task) || task.state == 'Z')
		return;

	struct sampled_thread *thread = process_thread(process, tid, task.name);

	if (thread) {
		thread->inner_tid = task.inner_tid;
		thread->sampled_ns = now_ns;
		process->listed_ns = 0;
	}
}

static void rename_active_threads(struct sampler_process *process)
{
	vec_foreach(thread, &process->threads) {
		char name[32];

		if (thread->idle_rounds < 2 * IDLE_AFTER_ROUNDS &&
		    look_at_file(process, thread->tid, "comm", name, sizeof(name))) {
			name[strlen(name) - !!strlen(name)] = '\0';
			process_thread(process, thread->tid, name);
		}
	}
}

/* The directory has a link for each thread, which shows most changes without listing it. */
static void find_new_threads(struct sampler_process *process, int64_t now_ns)
{
	AUTO_CLOSE int fd = target_open_proc(process->target, O_RDONLY | O_DIRECTORY, "task");
	struct stat status;

	if (fd < 0 || fstat(fd, &status) ||
	    (status.st_nlink == process->task_links && now_ns - process->scanned_ns < SCAN_NS))
		return;
	process->task_links = status.st_nlink;
	process->scanned_ns = now_ns;
	rename_active_threads(process);

	DIR *directory = fdopendir(fd);

	if (!directory)
		return;
	fd = -1;
	for (const struct dirent *entry; (entry = readdir(directory));) {
		pid_t tid = strtol(entry->d_name, NULL, 10);

		if (tid > 0 && !process_find_thread(process, tid))
			add_thread(process, tid, now_ns);
	}
	closedir(directory);
}

/* True too where the kernel keeps no such totals. */
static bool has_run(const struct sampler_process *process, struct sampled_thread *thread)
{
	char text[96], *next = text;

	if (!look_at_file(process, thread->tid, "schedstat", text, sizeof(text)))
		return true;

	uint64_t ran_ns = strtoull(next, &next, 10);
	uint64_t queued_ns = strtoull(next, &next, 10);
	uint64_t turns = strtoull(next, &next, 10);
	bool changed = !turns || turns != thread->turns || ran_ns != thread->ran_ns;

	if (thread->turns)
		thread->queue_debt_ns =
			MIN(QUEUE_DEBT_LIMIT_NS,
			    thread->queue_debt_ns + (int64_t)(queued_ns - thread->queued_ns));
	thread->ran_ns = ran_ns;
	thread->queued_ns = queued_ns;
	thread->turns = turns;
	return changed;
}

static void look(struct sampler_process *process, struct sampled_thread *thread)
{
	bool changed = has_run(process, thread) || thread->state == HOST_CPU;

	thread->idle_rounds = changed ? 0 : thread->idle_rounds + 1;
	/* A thread that was woken may be waiting for a CPU, which shows only in its state. */
	if (changed || thread->idle_rounds < IDLE_AFTER_ROUNDS)
		thread->state = look_at_state(process, thread);
	if (thread->state == HOST_EXITED)
		return;
	if (changed || thread->idle_rounds == IDLE_AFTER_ROUNDS / 2)
		thread->stack = look_at_stack(process, thread);
	thread->flags = 0;
	if (thread->state == HOST_CPU && look_is_collecting(process, thread))
		thread->flags = FLAG_COLLECTING;
}

static void send_sample(struct sampler_process *process, struct sampled_thread *thread,
			int64_t now_ns)
{
	int64_t amount_ns = now_ns - thread->sampled_ns;
	struct event sample = {
		.kind = EVENT_SAMPLE,
		.type = thread->state,
		.flags = thread->flags,
		.start_ns = now_ns,
		.amount = amount_ns,
		.owner = thread->id,
		.stack = thread->stack,
	};

	/* /proc says "running" on the run queue too. The scheduler's total tells how often. */
	if (thread->state == HOST_CPU && thread->queue_debt_ns > amount_ns / 2) {
		thread->queue_debt_ns -= amount_ns;
		sample.type = HOST_RUN_QUEUE;
	}
	thread->sampled_ns = now_ns;
	if (amount_ns > 0)
		sink_put(process->sink, &sample);
}

/*
 * On a CPU that it shares with the job, a poller that has to wait its turn runs when the job goes
 * to sleep, and so sees it asleep far too often. From Linux 6.12, asking for a short time slice
 * gets it the CPU at once, and no more of it. Older kernels favour a thread that wakes anyway.
 */
static void ask_to_be_prompt(void)
{
	struct {
		uint32_t size_bytes, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t slice_ns, deadline_ns, period_ns;
	} scheduling = {0};

	if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) ||
	    scheduling.policy != SCHED_NORMAL || scheduling.nice < 0)
		return;
	scheduling.flags = SCHED_FLAG_RESET_ON_FORK;
	scheduling.slice_ns = 100 * MICROSECOND;
	syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

void polling_start(struct sampler_process *process)
{
	ask_to_be_prompt();
	find_new_threads(process, monotonic_ns());
}

void polling_round(struct sampler_process *process, bool all)
{
	int64_t now_ns = monotonic_ns();

	process_regain_python(process, now_ns);
	find_new_threads(process, now_ns);

	uint32_t idle_stride =
		MAX(IDLE_STRIDE_ROUNDS,
		    MIN(IDLE_STRIDE_LIMIT_ROUNDS, process->threads.count / IDLE_LOOKS_A_ROUND));

	/* Backwards, since ending a thread moves the last one into its place. */
	for (size_t n = process->threads.count; n--;) {
		struct sampled_thread *thread = &process->threads.items[n];

		if (!thread->rounds_left) {
			thread->rounds_left =
				thread->idle_rounds < IDLE_AFTER_ROUNDS ? 1 : idle_stride;
			thread->look_at = random() % thread->rounds_left;
		}
		if (--thread->rounds_left == thread->look_at)
			look(process, thread);
		if (thread->state == HOST_EXITED)
			process_end_thread(process, thread, now_ns);
		else if (all || !thread->rounds_left)
			send_sample(process, thread, now_ns);
	}
	process_report_unreadable(process, now_ns);
}
