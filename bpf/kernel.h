/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The few kernel types that the programs read. libbpf finds each field's real offset when it loads
 * them, so nothing here comes from the kernel that built the program.
 */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stdint.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define RELOCATED __attribute__((preserve_access_index))

#define TASK_RUNNING 0
#define PF_EXITING 4
#define PIDTYPE_TGID 1

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct pid_namespace {
	struct ns_common ns;
} RELOCATED;

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

struct signal_struct {
	struct pid *pids[4];
} RELOCATED;

struct thread_struct {
	unsigned long fsbase;
} RELOCATED;

struct task_struct {
	unsigned int __state;
	unsigned int flags;
	void *stack;
	int pid, tgid;
	unsigned int in_iowait : 1;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct thread_struct thread;
} RELOCATED;

/* Before Linux 5.14. */
struct task_struct___old {
	long state;
} RELOCATED;

/* Whether the running kernel has a helper shows in its own copy of this enum. */
enum bpf_func_id___probed {
	BPF_FUNC_task_pt_regs___probed = 175,
};

static __always_inline long task_state(struct task_struct *task)
{
	if (bpf_core_field_exists(task->__state))
		return BPF_CORE_READ(task, __state);
	return BPF_CORE_READ((struct task_struct___old *)task, state);
}
