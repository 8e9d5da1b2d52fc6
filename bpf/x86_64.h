/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* What the programs depend on the processor for. */
#pragma once

#include "bpf/kernel.h"

#define KERNEL_STACK_BYTES 16384

/* The kernel's struct pt_regs, which is fixed by the ABI. */
struct registers {
	uint64_t r15, r14, r13, r12, frame_pointer, bx, r11, r10, r9, r8, ax;
	uint64_t argument4, argument3, argument2, argument1;
	uint64_t system_call; /* negative after an interrupt or a fault */
	uint64_t ip, cs, flags, sp, ss;
};

/* The registers that the current thread had when it last entered the kernel. */
static __always_inline void read_user_registers(struct registers *out)
{
	const void *saved;

	if (bpf_core_enum_value_exists(enum bpf_func_id___probed, BPF_FUNC_task_pt_regs___probed)) {
		saved = (const void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	} else {
		struct task_struct *task = (struct task_struct *)bpf_get_current_task();

		saved = BPF_CORE_READ(task, stack) + KERNEL_STACK_BYTES - sizeof(*out);
	}
	bpf_probe_read_kernel(out, sizeof(*out), saved);
}

/* What pthread_self() gives in @task. */
static __always_inline uint64_t task_pthread(struct task_struct *task)
{
	return BPF_CORE_READ(task, thread.fsbase);
}

/* At the first instruction of a function. */
static __always_inline uint64_t read_return_address(const struct registers *registers)
{
	uint64_t address = 0;

	bpf_probe_read_user(&address, sizeof(address), (const void *)registers->sp);
	return address;
}
