// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/journal.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/text.h"

void journal_say(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);

	text_make_printable(text);
	fprintf(stderr, "gpusampd: %s\n", text);
}

void journal_notify(const char *format, ...)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *path = getenv("NOTIFY_SOCKET");
	size_t length = path ? strlen(path) : 0;

	if (!length || length >= sizeof(address.sun_path))
		return;
	memcpy(address.sun_path, path, length + 1);
	if (path[0] == '@')
		address.sun_path[0] = '\0';

	va_list args;
	va_start(args, format);
	AUTO_FREE char *state = xvasprintf(format, args);
	va_end(args);

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd >= 0)
		sendto(fd, state, strlen(state), MSG_DONTWAIT | MSG_NOSIGNAL,
		       (struct sockaddr *)&address,
		       offsetof(struct sockaddr_un, sun_path) + length);
}

int64_t journal_watchdog_ns(void)
{
	const char *period_us = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");

	if (!period_us || (pid && atoi(pid) != getpid()))
		return 0;
	return MAX(atoll(period_us) * MICROSECOND, 0);
}
