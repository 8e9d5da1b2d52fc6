// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/event.h>
#include <sys/stat.h>

#include "daemon/service/config.h"

#define BACKLOG 128
#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

static void resume(UNUSED int fd, UNUSED short what, void *listener)
{
	evconnlistener_enable(listener);
}

/* Without a spare descriptor, accept() would fail again at once for ever. */
static void rest(struct evconnlistener *listener, UNUSED void *context)
{
	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener,
			&(struct timeval){.tv_sec = 1});
}

static struct evconnlistener *adopt(struct event_base *base, int fd)
{
	struct evconnlistener *listener = evconnlistener_new(
		base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);

	if (!listener)
		abort(); /* as everywhere, for want of memory */
	evconnlistener_set_error_cb(listener, rest);
	return listener;
}

int listener_unix_address(const char *path, struct sockaddr_un *ret_address, struct error *err)
{
	*ret_address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if (strlen(path) >= sizeof(ret_address->sun_path)) {
		error_say(err, 0, "%s is too long for the path of a socket", path);
		return error_hint(err, -ENAMETOOLONG, "give one of under 100 bytes");
	}
	memcpy(ret_address->sun_path, path, strlen(path));
	return 0;
}

static int clear_the_way(const struct sockaddr_un *address, struct error *err)
{
	const char *path = address->sun_path;
	struct stat status;

	if (lstat(path, &status) < 0)
		return 0;
	if (!S_ISSOCK(status.st_mode)) {
		error_say(err, 0, "%s exists, and is not a socket", path);
		return error_hint(err, -EEXIST, "give --socket another path");
	}

	AUTO_CLOSE int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
	if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
	    errno != ECONNREFUSED) {
		error_say(err, 0, "another service is listening on %s", path);
		return error_hint(err, -EADDRINUSE, "stop it, or give --socket another path");
	}
	unlink(path);
	return 0;
}

int listener_open_unix(struct event_base *base, const char *path,
		       struct evconnlistener **ret_listener, struct error *err)
{
	struct sockaddr_un address;
	int rc = listener_unix_address(path, &address, err) ?: clear_the_way(&address, err);

	if (rc < 0)
		return rc;

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    chmod(path, 0666) < 0 || listen(fd, BACKLOG) < 0)
		return error_hint(err, error_set(err, -errno, "cannot listen on %s", path),
				  "run as root, or give --socket a path that this user can make");
	*ret_listener = adopt(base, MOVE_FD(fd));
	return 0;
}

void listener_close_unix(struct evconnlistener *listener)
{
	struct sockaddr_un address = {0};
	socklen_t size_bytes = sizeof(address);

	if (!listener)
		return;
	if (!getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)&address, &size_bytes))
		unlink(address.sun_path);
	evconnlistener_free(listener);
}

int listener_open_tcp(struct event_base *base, const char *address,
		      struct evconnlistener **ret_listener, struct error *err)
{
	struct sockaddr_storage parsed;
	int size_bytes = config_parse_address(address, &parsed), on = 1;

	if (size_bytes < 0)
		return error_say(err, size_bytes, "'%s' is not a numeric ADDRESS:PORT", address);

	AUTO_CLOSE int fd = socket(parsed.ss_family, SOCKET_TYPE, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    bind(fd, (struct sockaddr *)&parsed, size_bytes) < 0 || listen(fd, BACKLOG) < 0) {
		int rc = error_set(err, -errno, "cannot listen on %s", address);

		return error_hint(err, rc, "%sgive --listen another ADDRESS:PORT",
				  rc == -EADDRINUSE ? "stop the program that has the port, or "
						    : "");
	}
	*ret_listener = adopt(base, MOVE_FD(fd));
	return 0;
}

char *listener_tcp_name(struct evconnlistener *listener)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} address = {.v6 = {0}};
	socklen_t size_bytes = sizeof(address);
	char host[INET6_ADDRSTRLEN] = "";

	getsockname(evconnlistener_get_fd(listener), &address.any, &size_bytes);
	if (address.any.sa_family == AF_INET6) {
		inet_ntop(AF_INET6, &address.v6.sin6_addr, host, sizeof(host));
		return xasprintf("[%s]:%u", host, ntohs(address.v6.sin6_port));
	}
	inet_ntop(AF_INET, &address.v4.sin_addr, host, sizeof(host));
	return xasprintf("%s:%u", host, ntohs(address.v4.sin_port));
}

void listener_limit_sending(int fd, int64_t size_bytes)
{
	int size = (int)size_bytes;

	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
}
