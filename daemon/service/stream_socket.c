// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/stream_socket.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <sys/queue.h>

#include "daemon/service/listener.h"
#include "daemon/service/reader.h"

struct connection {
	struct reader reader;
	struct bufferevent *events;
	LIST_ENTRY(connection) link;
};

struct stream_socket {
	struct node *node;
	struct evconnlistener *listener;
	LIST_HEAD(, connection) connections;
};

static void write_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	bufferevent_write(CONTAINER_OF(outlet, struct connection, reader.outlet)->events, bytes,
			  size_bytes);
}

/* The event loop sends what there is as soon as it can. */
static void flush(UNUSED struct outlet *outlet)
{
}

static size_t backlog_bytes(struct reader *reader)
{
	return evbuffer_get_length(
		bufferevent_get_output(CONTAINER_OF(reader, struct connection, reader)->events));
}

static void drop(struct connection *connection)
{
	reader_leave(&connection->reader);
	bufferevent_free(connection->events);
	LIST_REMOVE(connection, link);
	free(connection);
}

static void write_failed(UNUSED struct bufferevent *events, UNUSED short what, void *connection)
{
	drop(connection);
}

/* Nothing is ever read from a reader, so what it sends costs nothing. */
static void accept_reader(UNUSED struct evconnlistener *listener, int fd,
			  UNUSED struct sockaddr *address, UNUSED int address_bytes, void *context)
{
	struct stream_socket *socket = context;
	struct node *node = socket->node;
	struct ucred peer;
	socklen_t size_bytes = sizeof(peer);
	struct bufferevent *events = NULL;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size_bytes) == 0 &&
	    readers_have_room(node, peer.uid))
		events = bufferevent_socket_new(node->base, fd, BEV_OPT_CLOSE_ON_FREE);
	if (!events) {
		close(fd);
		return;
	}

	struct connection *connection = xcalloc(1, sizeof(*connection));
	connection->reader = (struct reader){
		.outlet = {write_record, flush}, .backlog_bytes = backlog_bytes, .uid = peer.uid};
	connection->events = events;
	LIST_INSERT_HEAD(&socket->connections, connection, link);
	listener_limit_sending(fd, node->config->reader_buffer_bytes);
	bufferevent_setcb(events, NULL, NULL, write_failed, connection);
	bufferevent_set_timeouts(events, NULL, &(struct timeval){.tv_sec = READER_PATIENCE_S});
	reader_join(&connection->reader, node);
}

int stream_socket_open(struct node *node, struct stream_socket **ret_socket, struct error *err)
{
	AUTO_FREE struct stream_socket *socket = xcalloc(1, sizeof(*socket));
	int rc = listener_open_unix(node->base, node->config->socket, &socket->listener, err);

	if (rc < 0)
		return rc;
	socket->node = node;
	evconnlistener_set_cb(socket->listener, accept_reader, socket);
	*ret_socket = MOVE(socket);
	return 0;
}

void stream_socket_close(struct stream_socket *socket)
{
	if (!socket)
		return;
	for (struct connection *next, *at = LIST_FIRST(&socket->connections); at; at = next) {
		next = LIST_NEXT(at, link);
		drop(at);
	}
	listener_close_unix(socket->listener);
	free(socket);
}
