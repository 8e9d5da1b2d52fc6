/* SPDX-License-Identifier: Apache-2.0 */
/* Uprobes on the CUDA calls of one process that can block. Launches are far too many to probe. */
#pragma once

#include "daemon/model/event.h"
#include "daemon/target/target.h"

struct bpf_program;
struct probes;

struct probed_function {
	const char *name;
	enum call_type type;
	uint16_t flags;
	bool has_kind; /* its fourth argument is a cudaMemcpyKind */
};

/* Call before loading the programs. Returns what probes_attach() takes as @many_a_link. */
bool probes_prepare(struct bpf_program *on_enter, struct bpf_program *on_return);

int probes_attach(const struct target *target, const struct bpf_program *on_enter,
		  const struct bpf_program *on_return, bool many_a_link, struct probes **ret_probes,
		  struct error *err);

/* Returns at once. The kernel takes a while to remove each probe, on a thread of ours. */
void probes_free(struct probes *probes);
DEFINE_AUTO(struct probes, probes_free)

/* The probed function that holds @address, or NULL. Accepts NULL. */
const struct probed_function *probes_find(const struct probes *probes, uint64_t address);

/* Whether, on this @release of Linux, a return probe can kill a process that is under seccomp. */
bool probes_trip_seccomp(const char *release);
