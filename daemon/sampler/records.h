/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the records of bpf/ into events. */
#pragma once

#include "bpf/records.h"
#include "daemon/sampler/process.h"

void records_handle(struct sampler_process *process, const struct record *record, size_t size_bytes,
		    int64_t period_ns);

/* Sends every thread's state as of @time_ns from /proc: at the start, and after records are lost.
 */
void records_take_stock(struct sampler_process *process, int64_t time_ns);
