/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The last second or two of what each thread did, put as reasons for a device to be idle. The
 * autograd thread and its caller take turns in one timeline.
 */
#pragma once

#include "daemon/analysis/host.h"

struct activity;

struct activity *activity_new(struct scope *scope);
void activity_free(struct activity *activity);

void activity_take_call(struct activity *activity, const struct call *call, struct actor actor,
			bool loads_module);
void activity_take_state(struct activity *activity, const struct event *state, struct actor actor);
void activity_take_sample(struct activity *activity, const struct event *sample,
			  struct actor actor);

/* Charges a gap of @device to what @timeline did in it. Returns the time that this cannot explain.
 */
int64_t activity_explain(struct activity *activity, uint32_t device, uint32_t timeline,
			 int64_t from_ns, int64_t until_ns);

/* Completes the rows of the summary, and forgets what ended before @keep_from_ns. */
void activity_summarise(struct activity *activity, int64_t keep_from_ns);
