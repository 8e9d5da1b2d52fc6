/* SPDX-License-Identifier: Apache-2.0 */
/* Sweeps each device's operations in time: its busy time, its gaps, and each kernel's time. */
#pragma once

#include "daemon/analysis/activity.h"

struct devices;

/* Whether a kernel of this name is NCCL's. */
bool devices_is_communication(const char *kernel);

/* Borrows both. */
struct devices *devices_new(struct scope *scope, struct activity *activity);
void devices_free(struct devices *devices);

/* Takes the operations of @call, which are on @timeline's account. It may have none. */
void devices_take_call(struct devices *devices, const struct call *call, uint32_t timeline);

/* An operation that has no launch record. */
void devices_take_operation(struct devices *devices, const struct event *operation);

/* Sweeps up to @now_ns. Every operation that starts before then must have been given. */
void devices_advance(struct devices *devices, int64_t now_ns);

/* From @now_ns, the devices are recorded or they are not. */
void devices_set_covered(struct devices *devices, bool covered, int64_t now_ns);

/* A new summary begins at @now_ns. */
void devices_begin_summary(struct devices *devices, int64_t now_ns);

/* Completes the rows of the summary, and explains gaps that began before @settle_before_ns. */
void devices_summarise(struct devices *devices, int64_t now_ns, int64_t settle_before_ns);
