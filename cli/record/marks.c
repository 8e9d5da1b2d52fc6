// SPDX-License-Identifier: Apache-2.0
#include "cli/record/marks.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/base/clock.h"
#include "daemon/session/listing.h"

enum {
	/* A forked child can keep the socket open after the process has died. */
	ANSWER_PATIENCE_MS = 30000,
	SOURCES_LIMIT_BYTES = 16 << 20,
};

int marks_parse_fd(const char *text, int *ret_fd, struct error *err)
{
	char *end;
	long long fd = strtoll(text, &end, 10);
	struct stat status;

	if (*end || fd <= 0 || fd > INT_MAX || fstat((int)fd, &status) < 0 ||
	    !S_ISSOCK(status.st_mode))
		return error_say(err, -EINVAL, "--marks-fd takes the number of a socket, not '%s'",
				 text);
	*ret_fd = (int)fd;
	return 0;
}

static bool is_readable(int fd, int patience_ms)
{
	return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, patience_ms) > 0;
}

/* Returns how much came before the end, an error or a long silence. */
static size_t receive(int fd, void *buffer, size_t size_bytes)
{
	size_t used = 0;

	while (used < size_bytes && is_readable(fd, ANSWER_PATIENCE_MS)) {
		ssize_t got = recv(fd, (char *)buffer + used, size_bytes - used, MSG_DONTWAIT);

		if (got <= 0)
			break;
		used += got;
	}
	return used;
}

/* Returns a time between @earliest_ns and now, or 0 if none came. */
static int64_t receive_time(int fd, int64_t earliest_ns)
{
	int64_t at_ns;

	if (receive(fd, &at_ns, sizeof(at_ns)) != sizeof(at_ns))
		return 0;
	return MIN(MAX(at_ns, earliest_ns), monotonic_ns());
}

static void close_window(struct marks *marks, struct session *session, int64_t at_ns)
{
	marks->closed = true;
	session_stop_at(session, at_ns ?: monotonic_ns());
}

/* The session stands still until the answer comes, so nothing of the block precedes its window. */
static void open_window(struct marks *marks, struct session *session)
{
	int64_t ready_ns = monotonic_ns();
	bool told = send(marks->fd, "\n", 1, MSG_NOSIGNAL) == 1;
	int64_t at_ns = told ? receive_time(marks->fd, ready_ns) : 0;

	marks->opened = at_ns != 0;
	if (marks->opened)
		session_open(session, at_ns);
	else
		close_window(marks, session, 0);
}

void marks_step(struct marks *marks, struct session *session)
{
	if (!marks->opened && !marks->closed && session_is_ready(session))
		open_window(marks, session);
	if (!marks->closed && is_readable(marks->fd, 0))
		close_window(marks, session, receive_time(marks->fd, 1));
}

/* The string of the file with this name, or 0 if no frame is in it. */
static uint32_t find_file(const struct catalog *catalog, const char *name)
{
	vec_foreach(frame, &catalog->frames)
		if (frame->kind == FRAME_PYTHON &&
		    !strcmp(catalog_text(catalog, frame->file), name))
			return frame->file;
	return 0;
}

void marks_take_sources(const struct marks *marks, struct catalog *catalog)
{
	if (!marks->closed)
		return;

	AUTO_FREE char *all = xcalloc(SOURCES_LIMIT_BYTES + 2, 1);
	const char *end = all + receive(marks->fd, all, SOURCES_LIMIT_BYTES);

	for (const char *name = all; name < end;) {
		const char *text = name + strlen(name) + 1;
		size_t size_bytes = strlen(text);
		uint32_t file = find_file(catalog, name);

		if (file && text + size_bytes < end && size_bytes <= LISTING_WHOLE_FILE_LIMIT)
			listing_add_text(catalog, file, text, size_bytes, NULL, 0);
		name = text + size_bytes + 1;
	}
}
