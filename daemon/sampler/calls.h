/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Pairs the entries and returns of probed CUDA calls into EVENT_CALL. Stack pointers tell which
 * return belongs to which entry, and which calls lie within another.
 */
#pragma once

#include "bpf/records.h"
#include "daemon/sampler/process.h"
#include "daemon/sampler/unwind.h"

void calls_enter(struct sampler_process *process, struct sampled_thread *thread,
		 const struct record *record, uint32_t stack, int64_t period_ns);
void calls_return(struct sampler_process *process, struct sampled_thread *thread,
		  const struct record *record);

/*
 * A call that began before the probes came on hits none of them. It is found in the native stack of
 * the thread's first tick, and later ticks show its end to within a period.
 */
void calls_find_unprobed(struct sampler_process *process, struct sampled_thread *thread,
			 const struct native_frames *frames, int64_t time_ns);
void calls_tick(struct sampler_process *process, struct sampled_thread *thread,
		const struct record *record, uint32_t stack, int64_t period_ns);

/* Ends open calls at @time_ns, with FLAG_CLIPPED. */
void calls_clip(struct sampler_process *process, struct sampled_thread *thread, int64_t time_ns);
void calls_clip_all(struct sampler_process *process, int64_t time_ns);

/* The start of the oldest call that is still to be sent, or @time_ns if that is earlier. */
int64_t calls_oldest_open(const struct sampler_process *process, int64_t time_ns);

/* Puts back, in the copy @stack, the return addresses that return probes have replaced. */
void calls_restore_returns(const struct sampled_thread *thread, struct native_stack *stack);
