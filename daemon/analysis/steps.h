/* SPDX-License-Identifier: Apache-2.0 */
/* Cuts one process's leading thread into steps, and finds where a slow one spent its extra time. */
#pragma once

#include "daemon/analysis/period.h"

struct steps;

struct steps *steps_new(struct scope *scope);
void steps_free(struct steps *steps);

void steps_visit(struct steps *steps, uint32_t thread, int64_t time_ns, uint32_t stack,
		 bool is_call);

/* Counts a call of any thread, after its visit. */
void steps_count_call(struct steps *steps, const struct call *call);

/* A step that the program marked. Once there is one, no others are looked for. */
void steps_take_mark(struct steps *steps, const struct event *mark);

/* Recording pauses, so the step that is open has no known length. */
void steps_pause(struct steps *steps, int64_t now_ns);

/* Looks for the period if that is still needed, and adds the steps that it finds. */
void steps_summarise(struct steps *steps, int64_t now_ns);
