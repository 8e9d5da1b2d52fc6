/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the threads of Python processes do on the host, through eBPF or by polling. One sampler
 * serves many processes, and never pauses them. It has no thread of its own: events reach a
 * process's sink only during sampler_add(), sampler_drain(), sampler_pause(),
 * sampler_probe_calls() and sampler_remove(). The caller sends coverage and horizons. One thread at
 * a time.
 *
 * eBPF gives an EVENT_STATE at each change, and an EVENT_SAMPLE for ticks on the CPU. Polling gives
 * an EVENT_SAMPLE for every thread in any state, and of EVENT_STATE only HOST_EXITED.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/error.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"
#include "daemon/python/interpreter.h"

#define SAMPLER_EBPF_RATE_HZ 1000

enum sampler_method {
	SAMPLER_EBPF,
	SAMPLER_POLLING,
};

struct sampler_options {
	enum sampler_method method;
	uint32_t rate_hz; /* 0 for the default: about 1,000 with eBPF and 200 by polling */
};

struct sampler;
struct sampler_process;

/* eBPF fails with -EPERM without the privilege, and otherwise where the kernel lacks something. */
int sampler_open(const struct sampler_options *options, struct sampler **ret_sampler,
		 struct error *err);

/* Also frees the processes that are left, without sending anything more. */
void sampler_free(struct sampler *sampler);
DEFINE_AUTO(struct sampler, sampler_free)

/*
 * Starts on a process, which is @process in @catalog. @python is copied; @catalog and @sink must
 * last until it is removed. Fails with -ESRCH, or with -EACCES if its memory may not be read.
 * Every thread's first EVENT_STATE is no later than the return, so start the coverage then.
 */
int sampler_add(struct sampler *sampler, const struct python_interpreter *python,
		struct catalog *catalog, uint32_t process, struct sink *sink,
		struct sampler_process **ret_process, struct error *err);

/* Delivers what is left of @process, with open calls as clipped, and frees it. Accepts NULL. */
void sampler_remove(struct sampler *sampler, struct sampler_process *process);

/*
 * Stops or resumes eBPF's work on @process, whose probes are off. On resuming, every thread has a
 * new EVENT_STATE no later than the return. Polling takes nothing from the job, and goes on.
 */
int sampler_pause(struct sampler *sampler, struct sampler_process *process, bool paused,
		  struct error *err);

/* Readable when sampler_drain() is due. Polling takes its samples then, so do not be late. */
int sampler_fd(const struct sampler *sampler);

/*
 * Delivers what has been gathered, without blocking. Returns the time, on CLOCK_MONOTONIC, before
 * which everything has been delivered. A probed call that is still open holds that time back.
 */
int64_t sampler_drain(struct sampler *sampler);

/*
 * Switches on or off the uprobes on the CUDA calls that can block, which give EVENT_CALL. Fails
 * with -ENOENT while the process has no CUDA library, and with -ENOTSUP when polling or where a
 * probe could harm the process.
 */
int sampler_probe_calls(struct sampler *sampler, struct sampler_process *process, bool on,
			struct error *err);

/* What eBPF has done in a process's threads so far. Polling does nothing there. */
struct sampler_usage {
	uint64_t ticks, switches;
	uint64_t probe_hits; /* entries and returns alike */
	int64_t tick_period_ns;
	int64_t tick_ns, switch_ns, probe_ns; /* the time in the programs themselves */
};

const struct sampler_usage *sampler_usage(const struct sampler_process *process);
