// SPDX-License-Identifier: Apache-2.0
#include "cli/service/request.h"

#include <errno.h>

#include "daemon/service/control.h"
#include "daemon/service/listener.h"

#define PATIENCE_S 60

const char *request_socket_path(void)
{
	const char *path = getenv("GPUSAMPD_SOCKET");

	return path && path[0] ? path : CONFIG_DEFAULT_SOCKET;
}

int request_connect(const char *path, struct error *err)
{
	const struct timeval patience = {.tv_sec = PATIENCE_S};
	struct sockaddr_un address;
	int rc = listener_unix_address(path, &address, err);

	if (rc < 0)
		return rc;

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) &&
	    !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) &&
	    !connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return MOVE_FD(fd);
	rc = error_set(err, -errno, "cannot reach the service at %s", path);
	return error_hint(err, rc == -ENOENT ? -ECONNREFUSED : rc,
			  "start it with 'sudo systemctl start gpusampd', or set GPUSAMPD_SOCKET");
}

int request_explain_loss(struct error *err)
{
	error_say(err, 0, "the service stopped answering");
	return error_hint(err, -ECONNRESET, "try again; 'systemctl status gpusampd' may say why");
}

int request_read_line(int fd, char *line, size_t room_bytes, struct error *err)
{
	for (size_t used = 0; used < room_bytes; used++) {
		if (TEMP_FAILURE_RETRY(read(fd, line + used, 1)) != 1)
			break;
		if (line[used] == '\n') {
			line[used] = '\0';
			return 0;
		}
	}
	line[0] = '\0';
	return request_explain_loss(err);
}

int request_read_answer(int fd, struct error *err)
{
	char line[sizeof(*err) + 8], *rest = line;
	int rc = request_read_line(fd, line, sizeof(line), err);

	if (rc < 0 || !strcmp(line, "ok"))
		return rc;
	strsep(&rest, "\t");
	error_say(err, 0, "%s", strsep(&rest, "\t") ?: "the service's answer makes no sense");
	return error_hint(err, -EPERM, "%s", rest ?: "");
}

int request_send(const char *line, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s" CONTROL_SUFFIX, request_socket_path());
	AUTO_FREE char *request = xasprintf("%s\n", line);
	AUTO_CLOSE int fd = request_connect(path, err);

	if (fd < 0)
		return fd;
	if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
		return request_explain_loss(err);
	return request_read_answer(fd, err) ?: MOVE_FD(fd);
}
