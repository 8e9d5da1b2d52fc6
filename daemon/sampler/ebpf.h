/* SPDX-License-Identifier: Apache-2.0 */
/* Loads bpf/ into the kernel, tells it which processes to watch, and drains its ring. */
#pragma once

#include "daemon/sampler/process.h"

struct ebpf;

int ebpf_open(int64_t period_ns, struct ebpf **ret_ebpf, struct error *err);
void ebpf_free(struct ebpf *ebpf);
DEFINE_AUTO(struct ebpf, ebpf_free)

/* @process is borrowed until it is removed. The rest are as in sampler.h. */
int ebpf_add(struct ebpf *ebpf, struct sampler_process *process, struct error *err);
void ebpf_remove(struct ebpf *ebpf, struct sampler_process *process);
int ebpf_pause(struct ebpf *ebpf, struct sampler_process *process, bool paused, struct error *err);
int64_t ebpf_drain(struct ebpf *ebpf);
int ebpf_probe_calls(struct ebpf *ebpf, struct sampler_process *process, bool on,
		     struct error *err);
