/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A failure as the user will read it: the cause, and the remedy. The caller owns the struct, and
 * whoever handles the failure prints it, once. Every function accepts a NULL @err.
 */
#pragma once

#include "daemon/base/macros.h"

struct error {
	char message[768];
	char hint[512];
};

/* Sets the message, followed by the text of the negative errno @rc. Returns @rc. */
int error_set(struct error *err, int rc, const char *format, ...) PRINTF_LIKE(3, 4);

/* Sets a message that is complete without an errno text. Returns @rc. */
int error_say(struct error *err, int rc, const char *format, ...) PRINTF_LIKE(3, 4);

/* Adds the remedy to a message that is already set. Returns @rc. */
int error_hint(struct error *err, int rc, const char *format, ...) PRINTF_LIKE(3, 4);

/* Prints "gpusampd: MESSAGE" and "hint: HINT" to standard error, without control characters. */
void error_print(const struct error *err);
