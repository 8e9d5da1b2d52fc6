/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Reports the ticks, context switches and probed calls of the watched processes, with their Python
 * frames. It uses nothing newer than Linux 5.10: each loop's body is a global function, which the
 * verifier checks once, and which finds its data through a map because it may take only integers.
 */
#include "bpf/kernel.h"
#include "bpf/records.h"
#include "bpf/x86_64.h"
#include "daemon/python/walk.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

#define RING_BYTES (4 << 20)
#define PAGE_BYTES 4096
#define NAMESPACE_DEPTH_LIMIT 8
#define THREAD_STATE_LIMIT 1024
#define RESCAN_NS 20000000

/* The inode of the daemon's PID namespace, or 0 for the initial one. */
const volatile uint32_t pid_namespace;
/* One in this many ticks in native code comes with its native stack. */
const volatile uint32_t ticks_per_native_stack;

struct process_counters counters[WATCHED_PROCESS_LIMIT];

struct watched_thread {
	uint64_t state;	     /* its PyThreadState, or 0 */
	uint64_t newest;     /* stands for the head of the list when that was last searched */
	uint64_t scanned_ns; /* and when that was */
	uint64_t stack_hash; /* of the last stack sent */
	uint32_t serial;
	uint32_t probe_window; /* the last in which it was seen */
};

struct python_reader {
	uint64_t slots[PYTHON_SLOTS][PYTHON_VIEW_BYTES / 8];
};

/* A tick can interrupt a probe, and a probe can be switched out, so each has its own scratch. */
enum context {
	CONTEXT_TICK,
	CONTEXT_SWITCH,
	CONTEXT_PROBE,
	CONTEXTS
};

struct scratch {
	struct python_layout layout;
	struct python_reader reader;
	struct python_memo memo;
	uint64_t cursor;
	uint64_t found; /* a thread state, or the hash of the frames */
	uint64_t busy;
	struct record record;
	struct python_frame frames[PYTHON_DEPTH_LIMIT];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, WATCHED_PROCESS_LIMIT);
	__type(key, uint32_t);
	__type(value, struct watched_process);
} processes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, WATCHED_THREAD_LIMIT);
	__type(key, uint32_t);
	__type(value, struct watched_thread);
} threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CONTEXTS);
	__type(key, uint32_t);
	__type(value, struct scratch);
} scratches SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_BYTES);
} ring SEC(".maps");

PYTHON_INLINE const char *python_view(struct python_reader *reader, enum python_slot slot,
				      uint64_t address, uint32_t size_bytes)
{
	char *view = (char *)reader->slots[slot];

	if (bpf_probe_read_user(view, size_bytes & 0xff, (const void *)address))
		view = NULL;
	/* Otherwise clang tests the helper's result twice, and 6.1's verifier loses the link. */
	asm volatile("" : "+r"(view));
	return view;
}

static __always_inline uint32_t number_in_our_namespace(struct pid *pid)
{
	unsigned int level = BPF_CORE_READ(pid, level);
	const struct upid *numbers = (void *)pid + bpf_core_field_offset(pid->numbers);

	for (unsigned int n = 1; n <= NAMESPACE_DEPTH_LIMIT && n <= level; n++) {
		struct upid number;

		if (bpf_probe_read_kernel(&number, sizeof(number), numbers + n))
			break;

		struct pid_namespace *namespace = number.ns;

		if (BPF_CORE_READ(namespace, ns.inum) == pid_namespace)
			return number.nr;
	}
	return 0;
}

/* Starts @record if @task belongs to a watched process. This runs for every task on the machine. */
static __always_inline struct watched_process *begin(struct task_struct *task, uint32_t tgid,
						     enum record_kind kind, struct record *record)
{
	if (pid_namespace)
		tgid = number_in_our_namespace(BPF_CORE_READ(task, signal, pids[PIDTYPE_TGID]));

	struct watched_process *process = bpf_map_lookup_elem(&processes, &tgid);

	if (!process || (kind != RECORD_EXIT && BPF_CORE_READ(task, flags) & PF_EXITING))
		return NULL;
	*record = (struct record){
		.kind = kind,
		.serial = process->serial,
		.slot = process->slot,
		.tid = pid_namespace ? number_in_our_namespace(BPF_CORE_READ(task, thread_pid))
				     : BPF_CORE_READ(task, pid),
		.time_ns = bpf_ktime_get_ns(),
	};
	return process;
}

static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

static __always_inline struct watched_process *begin_current(enum record_kind kind,
							     struct record *record)
{
	struct watched_process *process =
		begin(current_task(), bpf_get_current_pid_tgid() >> 32, kind, record);

	if (process)
		bpf_get_current_comm(record->name, sizeof(record->name));
	return process;
}

static __always_inline struct process_counters *counters_of(const struct record *record)
{
	return &counters[record->slot % WATCHED_PROCESS_LIMIT];
}

static __always_inline void charge(uint64_t *total_ns, const struct record *record)
{
	__sync_fetch_and_add(total_ns, bpf_ktime_get_ns() - record->time_ns);
}

/* The daemon drains on a timer: waking it would cost the job an interrupt for each record. */
static __always_inline bool send(struct record *record, uint64_t size_bytes)
{
	if (!bpf_ringbuf_output(&ring, record, size_bytes, BPF_RB_NO_WAKEUP))
		return true;
	__sync_fetch_and_add(&counters_of(record)->lost_records, 1);
	return false;
}

static __always_inline struct watched_thread *find_thread(const struct record *record)
{
	uint32_t tid = record->tid;
	struct watched_thread *thread = bpf_map_lookup_elem(&threads, &tid);

	if (thread && thread->serial == record->serial)
		return thread;

	struct watched_thread fresh = {.serial = record->serial};

	bpf_map_update_elem(&threads, &tid, &fresh, BPF_ANY);
	return bpf_map_lookup_elem(&threads, &tid);
}

int scan_step(uint32_t context, uint64_t pthread);
int walk_step(uint32_t context);
int walk_current(uint32_t context, uint32_t tid, uint64_t interpreter);

/* The oldest match wins: up to 3.11, a thread about to start carries the id of its parent. */
__noinline int scan_step(uint32_t context, uint64_t pthread)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &context);

	if (!scratch || !scratch->cursor)
		return 0;
	if (python_word(&scratch->reader, scratch->cursor + scratch->layout.thread_id) == pthread)
		scratch->found = scratch->cursor;
	scratch->cursor =
		python_word(&scratch->reader, scratch->cursor + scratch->layout.thread_next);
	return 1;
}

__noinline int walk_step(uint32_t context)
{
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &context);
	struct python_frame frame;

	if (!scratch || !scratch->cursor)
		return 0;

	int found = python_walk_step(&scratch->layout, &scratch->reader, &scratch->memo,
				     &scratch->cursor, &frame);
	uint64_t depth = scratch->record.depth;

	if (found < 0)
		scratch->record.flags |= RECORD_UNREADABLE;
	if (found <= 0)
		return !found;
	if (depth >= PYTHON_DEPTH_LIMIT) {
		scratch->record.flags |= RECORD_CUT;
		return 0;
	}
	scratch->frames[depth] = frame;
	scratch->record.depth = depth + 1;
	scratch->found = (scratch->found ^ frame.code) * 0x9e3779b97f4a7c15ULL;
	scratch->found = python_mix(scratch->found, (uint64_t)frame.tag << 32 | frame.offset);
	return 1;
}

/* Points the cursor at the innermost frame, if the state that we know is still this thread's. */
static __always_inline bool start_walk(struct scratch *scratch, uint64_t state, uint64_t pthread)
{
	scratch->cursor = 0;
	return state &&
	       python_word(&scratch->reader, state + scratch->layout.thread_id) == pthread &&
	       python_walk_start(&scratch->layout, &scratch->reader, state, &scratch->cursor);
}

/* Fills the scratch's frames. A thread without any searches again when the list has changed. */
__noinline int walk_current(uint32_t context, uint32_t tid, uint64_t interpreter)
{
	uint32_t context_key = context;
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &context_key);
	struct watched_thread *thread = bpf_map_lookup_elem(&threads, &tid);
	uint64_t pthread = task_pthread(current_task());

	if (!scratch || !thread)
		return 0;
	if (!start_walk(scratch, thread->state, pthread) || !scratch->cursor) {
		uint64_t head = python_word(&scratch->reader,
					    interpreter + scratch->layout.interpreter_threads);
		uint64_t newest = python_mix(
			head, python_word(&scratch->reader, head + scratch->layout.thread_id));

		if (newest == thread->newest &&
		    scratch->record.time_ns - thread->scanned_ns < RESCAN_NS)
			return 0;
		thread->newest = newest;
		thread->scanned_ns = scratch->record.time_ns;
		scratch->cursor = head;
		scratch->found = 0;
		for (int n = 0; n < THREAD_STATE_LIMIT; n++)
			if (!scan_step(context, pthread))
				break;
		thread->state = scratch->found;
		scratch->found = 0;
		start_walk(scratch, thread->state, pthread);
	}
	for (int n = 0; n < 2 * PYTHON_DEPTH_LIMIT + 4; n++)
		if (!walk_step(context))
			return 0;
	scratch->record.flags |= RECORD_CUT;
	return 0;
}

static __always_inline void walk(struct scratch *scratch, enum context context,
				 const struct watched_process *process, const struct record *record)
{
	scratch->layout = process->layout;
	scratch->record = *record;
	scratch->memo = (struct python_memo){0};
	scratch->found = 0;
	if (process->interpreter)
		walk_current(context, record->tid, process->interpreter);
}

static __always_inline bool send_with_frames(struct scratch *scratch)
{
	uint64_t depth = scratch->record.depth;

	return depth <= PYTHON_DEPTH_LIMIT &&
	       send(&scratch->record, sizeof(struct record) + depth * sizeof(struct python_frame));
}

/* A thread that waits often does so at the same stack, which is then not sent again. */
static __always_inline void send_if_changed(struct scratch *scratch, struct watched_thread *thread)
{
	uint64_t hash = scratch->found + scratch->record.flags % RECORD_COLLECTING + 1;

	if (hash == thread->stack_hash) {
		scratch->record.flags |= RECORD_SAME_STACK;
		scratch->record.depth = 0;
	}
	if (send_with_frames(scratch))
		thread->stack_hash = hash;
}

static __always_inline struct scratch *find_scratch(uint32_t context)
{
	return bpf_map_lookup_elem(&scratches, &context);
}

/* Copies page by page, since the stack may end anywhere. These give way when the ring fills. */
static __always_inline void send_native_stack(const struct record *tick, uint64_t frame_pointer,
					      uint8_t flags)
{
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > RING_BYTES / 2)
		return;

	struct record *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + NATIVE_STACK_BYTES, 0);

	if (!record)
		return;

	char *copy = (char *)(record + 1);
	uint64_t first_page = tick->sp & -PAGE_BYTES, size_bytes = 0;

	for (; size_bytes < NATIVE_STACK_BYTES; size_bytes += PAGE_BYTES)
		if (bpf_probe_read_user(copy + size_bytes, PAGE_BYTES,
					(const void *)(first_page + size_bytes)))
			break;
	*record = *tick;
	record->kind = RECORD_NATIVE_STACK;
	record->flags = flags;
	record->values[0] = frame_pointer;
	record->values[1] = size_bytes;
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

/* The flag is the interpreter's, so it is the holder of the GIL that collects. */
static __always_inline bool is_collecting(struct scratch *scratch,
					  const struct watched_process *process, uint64_t state,
					  bool native)
{
	uint64_t flag = process->interpreter + process->layout.interpreter_collecting;

	if (!state || !(uint32_t)python_word(&scratch->reader, flag))
		return false;
	if (process->layout.free_threaded)
		return !native;
	return python_word(&scratch->reader, process->gil + process->layout.gil_holder) == state;
}

SEC("perf_event")
int on_tick(void *event)
{
	struct record record;
	struct watched_process *process = begin_current(RECORD_TICK, &record);

	if (!process)
		return 0;

	struct watched_thread *thread = find_thread(&record);
	struct scratch *scratch = find_scratch(CONTEXT_TICK);
	struct registers registers;

	if (!thread || !scratch) {
		record.flags |= RECORD_UNREADABLE;
		send(&record, sizeof(record));
		return 0;
	}
	read_user_registers(&registers);
	record.ip = registers.ip;
	record.sp = registers.sp;
	walk(scratch, CONTEXT_TICK, process, &record);

	bool native = record.ip - process->code_start >= process->code_end - process->code_start;
	uint32_t window = counters_of(&record)->probe_window;
	uint8_t first = window && window != thread->probe_window ? RECORD_FIRST_PROBED : 0;

	thread->probe_window = window;
	if (is_collecting(scratch, process, thread->state, native))
		scratch->record.flags |= RECORD_COLLECTING;
	/* Threads that Python has never heard of are OpenMP's and the like, and call no operator.
	 */
	if (native && thread->state &&
	    (first || bpf_get_prandom_u32() % ticks_per_native_stack == 0))
		send_native_stack(&record, registers.frame_pointer, first);
	send_if_changed(scratch, thread);
	charge(&counters_of(&record)->tick_ns, &record);
	return 0;
}

static __always_inline void note(struct task_struct *task, enum record_kind kind)
{
	struct record record;

	if (begin(task, task->tgid, kind, &record))
		send(&record, sizeof(record));
}

static __always_inline void switch_out(bool preempted)
{
	struct record record;
	struct watched_process *process = begin_current(RECORD_PREEMPT, &record);

	if (!process)
		return;

	struct task_struct *task = current_task();

	if (!preempted && task_state(task) != TASK_RUNNING) {
		struct registers registers;

		read_user_registers(&registers);
		record.kind = RECORD_BLOCK;
		record.flags = BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait) ? RECORD_IO_WAIT : 0;
		record.values[0] = registers.system_call;
		record.values[1] = registers.argument1;
		record.values[2] = registers.argument2;
	}

	struct watched_thread *thread = find_thread(&record);
	struct scratch *scratch = find_scratch(CONTEXT_SWITCH);

	if (!thread || !scratch) {
		record.flags |= RECORD_UNREADABLE;
		send(&record, sizeof(record));
		return;
	}
	walk(scratch, CONTEXT_SWITCH, process, &record);
	send_if_changed(scratch, thread);
	charge(&counters_of(&record)->switch_ns, &record);
}

/* The arguments are (preempt, prev, next), and prev's memory is still the current one. */
SEC("tp_btf/sched_switch")
int on_switch(const uint64_t *arguments)
{
	switch_out(arguments[0]);
	note((struct task_struct *)arguments[2], RECORD_RUN);
	return 0;
}

SEC("tp_btf/sched_wakeup")
int on_wake(const uint64_t *arguments)
{
	note((struct task_struct *)arguments[0], RECORD_WAKE);
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int on_new_thread(const uint64_t *arguments)
{
	note((struct task_struct *)arguments[0], RECORD_WAKE);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit_thread(void *arguments)
{
	struct record record;

	if (begin_current(RECORD_EXIT, &record)) {
		uint32_t tid = record.tid;

		bpf_map_delete_elem(&threads, &tid);
		send(&record, sizeof(record));
	}
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *arguments)
{
	struct record record;
	struct watched_process *process = begin_current(RECORD_EXEC, &record);

	if (process) {
		process->interpreter = 0;
		send(&record, sizeof(record));
	}
	return 0;
}

/* One program serves every function: the daemon tells them apart by address. */
SEC("uprobe")
int on_enter(const struct registers *registers)
{
	struct record record;
	struct watched_process *process = begin_current(RECORD_ENTER, &record);

	if (!process || !counters_of(&record)->probe_window)
		return 0;
	record.ip = registers->ip;
	record.sp = registers->sp;
	record.values[0] = registers->argument3;
	record.values[1] = registers->argument4;
	record.values[2] = read_return_address(registers);

	struct watched_thread *thread = find_thread(&record);
	struct scratch *scratch = find_scratch(CONTEXT_PROBE);

	/* On a preemptible kernel, another thread of this CPU may be in the middle of its walk. */
	if (!thread || !scratch || scratch->busy) {
		record.flags |= RECORD_UNREADABLE;
		send(&record, sizeof(record));
		return 0;
	}
	scratch->busy = true;
	thread->probe_window = counters_of(&record)->probe_window;
	walk(scratch, CONTEXT_PROBE, process, &record);
	send_with_frames(scratch);
	scratch->busy = false;
	charge(&counters_of(&record)->probe_ns, &record);
	return 0;
}

SEC("uretprobe")
int on_return(const struct registers *registers)
{
	struct record record;

	if (begin_current(RECORD_RETURN, &record) && counters_of(&record)->probe_window) {
		record.sp = registers->sp;
		send(&record, sizeof(record));
	}
	return 0;
}
