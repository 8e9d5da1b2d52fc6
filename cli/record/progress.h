/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Tells on standard error how a session is getting on: a line that is redrawn on a terminal, and
 * elsewhere one plain line, which begins "Recording", once the window has opened.
 */
#pragma once

#include "daemon/session/session.h"

/* A zeroed one has shown nothing. */
struct progress {
	int64_t next_ns;
	bool announced;
	bool drawn;
};

void progress_show(struct progress *progress, const struct session_status *status);

/* Takes the redrawn line off the screen. */
void progress_clear(struct progress *progress);
