// SPDX-License-Identifier: Apache-2.0
#include "cli/service/tuner.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <string.h>

#include "cli/service/request.h"
#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"

/* The service sends something every 2 s. */
#define SILENCE_S 20
#define HTTP_PORT 80
#define HEADERS_LIMIT_BYTES 65536

enum {
	STATUS_UNAUTHORIZED = 401
};

struct tuner {
	struct tuner_client *client; /* NULL once it has been told of the loss */
	const char *address;
	struct bufferevent *socket;
	struct evhttp_connection *http;
	bool has_bytes;
};

static void pass_on(struct tuner *tuner, struct evbuffer *input)
{
	size_t size_bytes = evbuffer_get_length(input);

	tuner->has_bytes = true;
	if (tuner->client && size_bytes)
		tuner->client->bytes(tuner->client, evbuffer_pullup(input, -1), size_bytes);
	evbuffer_drain(input, size_bytes);
}

static void tell_loss(struct tuner *tuner, int rc, const struct error *err)
{
	struct tuner_client *client = MOVE(tuner->client);

	if (client)
		client->lost(client, rc, err);
}

static void tell_end(struct tuner *tuner, const char *hint)
{
	struct error err = {0};

	error_say(&err, 0, tuner->has_bytes ? "lost the service at %s" : "got no stream from %s",
		  tuner->address);
	error_hint(&err, 0, "%s", hint);
	tell_loss(tuner, -ECONNRESET, &err);
}

static void socket_readable(struct bufferevent *events, void *tuner)
{
	pass_on(tuner, bufferevent_get_input(events));
}

static void socket_ended(UNUSED struct bufferevent *events, UNUSED short what, void *tuner)
{
	tell_end(tuner, "it may have as many readers as max_readers allows");
}

static int open_socket(struct tuner *tuner, struct event_base *base, struct error *err)
{
	AUTO_CLOSE int fd = request_connect(tuner->address, err);

	if (fd < 0)
		return fd;
	evutil_make_socket_nonblocking(fd);
	tuner->socket = bufferevent_socket_new(base, MOVE_FD(fd), BEV_OPT_CLOSE_ON_FREE);
	bufferevent_setcb(tuner->socket, socket_readable, NULL, socket_ended, tuner);
	bufferevent_set_timeouts(tuner->socket, &(struct timeval){.tv_sec = SILENCE_S}, NULL);
	bufferevent_enable(tuner->socket, EV_READ);
	return 0;
}

static void http_chunk(struct evhttp_request *request, void *tuner)
{
	if (evhttp_request_get_response_code(request) == HTTP_OK)
		pass_on(tuner, evhttp_request_get_input_buffer(request));
}

static void http_ended(struct evhttp_request *request, void *context)
{
	struct tuner *tuner = context;
	int status = request ? evhttp_request_get_response_code(request) : 0;
	struct error err = {0};

	if (status == STATUS_UNAUTHORIZED) {
		error_say(&err, 0, "%s wants its token", tuner->address);
		error_hint(&err, 0,
			   "give --token-file a copy of the file 'token' in its state folder, or "
			   "set GPUSAMPD_TOKEN");
		tell_loss(tuner, -EACCES, &err);
	} else if (status && status != HTTP_OK) {
		error_say(&err, 0, "%s answered with the status %d", tuner->address, status);
		error_hint(&err, 0, "give the service's own URL, such as http://node7:9747");
		tell_loss(tuner, status < HTTP_INTERNAL ? -EINVAL : -EAGAIN, &err);
	} else {
		tell_end(tuner,
			 "check that it runs, and that its 'listen' setting lets this host in");
	}
}

static int send_request(struct tuner *tuner, const struct evhttp_uri *uri, const char *token)
{
	struct evhttp_request *request = evhttp_request_new(http_ended, tuner);
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	const char *path = evhttp_uri_get_path(uri) ?: "", *query = evhttp_uri_get_query(uri);
	const char *ending = text_ends_with(path, "/") ? "stream" : "/stream";
	AUTO_FREE char *target =
		xasprintf("%s%s%s%s", path, text_ends_with(path, "/stream") ? "" : ending,
			  query ? "?" : "", query ?: "");
	AUTO_FREE char *authorization = token ? xasprintf("Bearer %s", token) : NULL;

	evhttp_add_header(headers, "Host", evhttp_uri_get_host(uri));
	if (authorization)
		evhttp_add_header(headers, "Authorization", authorization);
	evhttp_request_set_chunked_cb(request, http_chunk);
	return evhttp_make_request(tuner->http, request, EVHTTP_REQ_GET, target);
}

static int open_url(struct tuner *tuner, struct event_base *base, const char *token,
		    struct error *err)
{
	struct evhttp_uri *uri = evhttp_uri_parse(tuner->address);
	const char *host = uri ? evhttp_uri_get_host(uri) : NULL;
	int rc = 0;

	if (!host || !host[0] || !text_starts_with(tuner->address, "http://")) {
		error_say(err, 0, "%s is not a URL such as http://node7:9747", tuner->address);
		rc = error_hint(err, -EINVAL, "watch has no TLS: use a tunnel such as 'ssh -L'");
	} else {
		int port = evhttp_uri_get_port(uri), bracket = host[0] == '[';
		AUTO_FREE char *bare =
			xasprintf("%.*s", (int)strlen(host) - 2 * bracket, host + bracket);

		tuner->http =
			evhttp_connection_base_new(base, NULL, bare, port < 0 ? HTTP_PORT : port);
		evhttp_connection_set_timeout(tuner->http, SILENCE_S);
		evhttp_connection_set_max_headers_size(tuner->http, HEADERS_LIMIT_BYTES);
		if (send_request(tuner, uri, token) < 0)
			rc = error_say(err, -ECONNREFUSED, "cannot reach %s", tuner->address);
	}
	if (uri)
		evhttp_uri_free(uri);
	return rc;
}

int tuner_open(struct event_base *base, const char *address, const char *token,
	       struct tuner_client *client, struct tuner **ret_tuner, struct error *err)
{
	struct tuner *tuner = xcalloc(1, sizeof(*tuner));

	tuner->client = client;
	tuner->address = address;

	int rc = strstr(address, "://") ? open_url(tuner, base, token, err)
					: open_socket(tuner, base, err);
	if (rc < 0)
		tuner_free(tuner);
	else
		*ret_tuner = tuner;
	return rc;
}

void tuner_free(struct tuner *tuner)
{
	if (!tuner)
		return;
	tuner->client = NULL;
	if (tuner->socket)
		bufferevent_free(tuner->socket);
	if (tuner->http)
		evhttp_connection_free(tuner->http);
	free(tuner);
}
