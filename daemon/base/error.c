// SPDX-License-Identifier: Apache-2.0
#include "daemon/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/base/text.h"

static PRINTF_LIKE(2, 0) void set_message(struct error *err, const char *format, va_list args)
{
	vsnprintf(err->message, sizeof(err->message), format, args);
	err->hint[0] = '\0';
}

int error_set(struct error *err, int rc, const char *format, ...)
{
	if (!err)
		return rc;

	va_list args;
	va_start(args, format);
	set_message(err, format, args);
	va_end(args);

	size_t used = strlen(err->message);
	snprintf(err->message + used, sizeof(err->message) - used, ": %s", strerror(-rc));
	return rc;
}

int error_say(struct error *err, int rc, const char *format, ...)
{
	if (!err)
		return rc;

	va_list args;
	va_start(args, format);
	set_message(err, format, args);
	va_end(args);
	return rc;
}

int error_hint(struct error *err, int rc, const char *format, ...)
{
	if (!err)
		return rc;

	va_list args;
	va_start(args, format);
	vsnprintf(err->hint, sizeof(err->hint), format, args);
	va_end(args);
	return rc;
}

void error_print(const struct error *err)
{
	if (!err)
		return;

	text_printf(stderr, "gpusampd: %s", err->message);
	fputc('\n', stderr);
	if (err->hint[0]) {
		text_printf(stderr, "hint: %s", err->hint);
		fputc('\n', stderr);
	}
}
