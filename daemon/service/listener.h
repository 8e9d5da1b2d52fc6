/* SPDX-License-Identifier: Apache-2.0 */
/* Listening sockets, with errors that say what to do about them. */
#pragma once

#include <event2/listener.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/base/error.h"

/* Fails if @path is too long for a socket. */
int listener_unix_address(const char *path, struct sockaddr_un *ret_address, struct error *err);

/* Any user may connect. It takes the place of a socket that a dead service has left. */
int listener_open_unix(struct event_base *base, const char *path,
		       struct evconnlistener **ret_listener, struct error *err);

/* Also removes its file. Accepts NULL. */
void listener_close_unix(struct evconnlistener *listener);

int listener_open_tcp(struct event_base *base, const char *address,
		      struct evconnlistener **ret_listener, struct error *err);

/* "127.0.0.1:9747", with the port that it really has. The caller frees it. */
char *listener_tcp_name(struct evconnlistener *listener);

/* Keeps the kernel from holding much more than @size_bytes for a reader. */
void listener_limit_sending(int fd, int64_t size_bytes);
