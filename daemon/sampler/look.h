/* SPDX-License-Identifier: Apache-2.0 */
/* One look at a thread through /proc and process_vm_readv(), while it runs on. */
#pragma once

#include "daemon/sampler/process.h"

/* HOST_CPU also for a thread that is only ready to run, and HOST_EXITED for one that is gone. */
enum host_state look_at_state(const struct sampler_process *process,
			      const struct sampled_thread *thread);

uint32_t look_at_stack(struct sampler_process *process, const struct sampled_thread *thread);

/* Whether @thread, which is running, is in the garbage collector. */
bool look_is_collecting(struct sampler_process *process, const struct sampled_thread *thread);

/* Reads a small file of a thread's /proc directory as text. Returns false if it cannot. */
bool look_at_file(const struct sampler_process *process, pid_t tid, const char *name, char *text,
		  size_t room_bytes);
