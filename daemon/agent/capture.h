/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Follows which streams are being captured into a graph, where calls run nothing. The driver may
 * not be asked from inside a callback, so this goes by the calls that were seen. Any thread.
 */
#pragma once

#include <stdbool.h>

#include "daemon/agent/arguments.h"

/* Takes note of a call that has returned. Returns whether it was captured. */
bool capture_follow(const struct function *function, const struct record_call *call, bool failed);

bool capture_in_progress(void);

/* For when calls have gone unseen. */
void capture_reset(void);
