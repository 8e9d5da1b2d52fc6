/* SPDX-License-Identifier: Apache-2.0 */
/* The sampler for when eBPF is denied. It needs only the right to read the process's memory. */
#pragma once

#include "daemon/sampler/process.h"

/* Finds the threads. Their samples stand for the time from now on. */
void polling_start(struct sampler_process *process);

/* Sends a sample for the time since its last one, for each thread that is due, or for all. */
void polling_round(struct sampler_process *process, bool all);
