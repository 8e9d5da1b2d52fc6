/* SPDX-License-Identifier: Apache-2.0 */
/*
 * attach --marks-fd: a process has itself recorded, and marks the window's edges over a stream
 * socket. It is how the Python wrapper records one block, and is private to that wrapper. Times are
 * 8 bytes in the machine's order, in nanoseconds on CLOCK_MONOTONIC.
 *
 *	gpusampd	one byte, once tracing is in place
 *	the process	the time at which the window opens, at once
 *	the process	the time at which it closes
 *	the process	any number of NAME, NUL, TEXT, NUL: source that has no file. Then it shuts
 *down.
 *
 * The window also closes if the socket does.
 */
#pragma once

#include <stdbool.h>

#include "daemon/session/session.h"

struct marks {
	int fd; /* borrowed */
	bool opened, closed;
};

/* Returns 0, or -EINVAL if @text is not the number of a socket. */
int marks_parse_fd(const char *text, int *ret_fd, struct error *err);

/* Call before each session_poll(). */
void marks_step(struct marks *marks, struct session *session);

/* Once the session has ended: keeps the text of each name that a frame of @catalog is in. */
void marks_take_sources(const struct marks *marks, struct catalog *catalog);
