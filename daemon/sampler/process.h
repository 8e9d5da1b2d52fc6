/* SPDX-License-Identifier: Apache-2.0 */
/* What both samplers keep about a process and its threads. Private to this directory. */
#pragma once

#include "daemon/python/stacks.h"
#include "daemon/sampler/sampler.h"
#include "daemon/target/tasks.h"

/* Threads beyond this many in one process are not followed. */
#define SAMPLER_THREAD_LIMIT 16384

/* A probed call that has not returned. */
struct open_call {
	struct event event; /* of kind 0 if the call is not to be reported */
	uint64_t sp;	    /* at its entry; 0 if no call is open */
	int64_t seen_ns;    /* for one that began before the probes, when it was last seen */
	/* What return probes have replaced on the stack, outermost first. */
	struct {
		uint64_t sp, address;
	} returns[4];
	uint32_t depth;
};

struct sampled_thread {
	pid_t tid, inner_tid;
	uint32_t id; /* in the catalog */
	char name[16];
	enum host_state state;
	uint32_t stack;

	/* With eBPF. */
	int64_t since_ns;
	uint32_t sent_stack; /* what RECORD_SAME_STACK means */
	uint32_t operator_name;
	int64_t unwound_ns; /* the time of the tick that @operator_name is for */
	struct open_call call;

	/* With polling. */
	uint64_t ran_ns, queued_ns, turns; /* the scheduler's totals */
	int64_t queue_debt_ns;		   /* time on the run queue that no sample has shown yet */
	int64_t sampled_ns;		   /* the end of the time that samples stand for */
	uint32_t idle_rounds, rounds_left, look_at;
	uint16_t flags;
};

struct sampler_process {
	struct python_interpreter python;
	struct catalog *catalog;
	struct sink *sink;
	uint32_t id; /* in the catalog */
	struct target *target;
	struct python_stacks *stacks;
	struct python_reader *reader;
	struct map thread_states; /* by inner id, as of @listed_ns */
	int64_t listed_ns;
	VEC(struct sampled_thread) threads;
	struct map thread_numbers; /* by tid: the index in @threads, plus 1 */
	uint64_t unreadable_stacks;
	int64_t lost_python_ns; /* after an exec(): when to look for Python again; otherwise 0 */
	int64_t lost_python_pause_ns;

	/* With eBPF. */
	uint32_t slot, serial;
	bool watched;
	uint64_t lost_records;
	struct unwinder *unwinder;
	struct operators *operators;
	struct probes *probes;
	int64_t probed_since_ns; /* 0 while the probes are off */
	struct sampler_usage usage;

	/* With polling. */
	int64_t scanned_ns;
	uint64_t task_links;
};

int process_open(const struct python_interpreter *python, struct catalog *catalog, uint32_t id,
		 struct sink *sink, struct sampler_process **ret_process, struct error *err);
void process_free(struct sampler_process *process);
DEFINE_AUTO(struct sampler_process, process_free)

/* Adding or removing a thread moves the others. */
struct sampled_thread *process_find_thread(const struct sampler_process *process, pid_t tid);

/* Finds or adds a thread, and renames it unless @name is empty. NULL beyond the limit. */
struct sampled_thread *process_thread(struct sampler_process *process, pid_t tid,
				      const char name[16]);

/* Sends HOST_EXITED and removes @thread. */
void process_end_thread(struct sampler_process *process, struct sampled_thread *thread,
			int64_t time_ns);

/* Sends an EVENT_STATE. */
void process_set_state(struct sampler_process *process, struct sampled_thread *thread,
		       int64_t time_ns, enum host_state state, uint32_t stack);

void process_report_loss(struct sampler_process *process, int64_t time_ns, enum loss_type type,
			 uint64_t count);

/* Sends a LOSS_STACK for the stacks that could not be read since the last call. */
void process_report_unreadable(struct sampler_process *process, int64_t time_ns);

/* Notes that the process has called exec(), which leaves nothing known about its Python. */
void process_lose_python(struct sampler_process *process, int64_t time_ns);

/* After that, looks for Python now and then. Returns true when it has just been found. */
bool process_regain_python(struct sampler_process *process, int64_t time_ns);
