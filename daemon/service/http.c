// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/http.h"

#include <event2/buffer.h>
#include <sys/queue.h>

#include "daemon/service/access.h"
#include "daemon/service/listener.h"
#include "daemon/service/metrics.h"
#include "daemon/service/routes.h"

#define REQUEST_LIMIT_BYTES 16384
/* Past this libevent stops reading, and answers with a bare 400. */
#define READING_LIMIT_BYTES 65536
#define PATIENCE_S 30

enum {
	STATUS_UNAUTHORIZED = 401,
	STATUS_HEADERS_TOO_LARGE = 431,
};

struct http {
	struct evhttp *server;
	char *address;
};

FILE *body_open(struct body *body)
{
	body->out = open_memstream(&body->bytes, &body->size_bytes);
	if (!body->out)
		abort(); /* as everywhere, for want of memory */
	return body->out;
}

static void reply(struct evhttp_request *request, int status, const char *content_type)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

	evhttp_add_header(headers, "Content-Type", content_type);
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	evhttp_add_header(headers, "Cache-Control", "no-store");
	evhttp_send_reply(request, status, NULL, NULL);
}

void body_send(struct body *body, struct evhttp_request *request, const char *content_type)
{
	fclose(body->out);
	evbuffer_add(evhttp_request_get_output_buffer(request), body->bytes, body->size_bytes);
	free(body->bytes);
	reply(request, HTTP_OK, content_type);
}

void http_reply_text(struct evhttp_request *request, int status, const char *format, ...)
{
	struct evbuffer *out = evhttp_request_get_output_buffer(request);
	va_list args;

	va_start(args, format);
	evbuffer_add_vprintf(out, format, args);
	va_end(args);
	evbuffer_add(out, "\n", 1);
	reply(request, status, "text/plain; charset=utf-8");
}

bool http_take_number(struct evhttp_request *request, const struct evkeyvalq *query,
		      const char *name, int most, int *number)
{
	const char *text = evhttp_find_header(query, name);
	char *end = NULL;

	if (!text)
		return true;

	long value = strtol(text, &end, 10);
	if (*end || value < 1 || value > most) {
		http_reply_text(request, HTTP_BADREQUEST, "%s takes a whole number from 1 to %d",
				name, most);
		return false;
	}
	*number = (int)value;
	return true;
}

static void route_health(UNUSED struct node *node, struct evhttp_request *request,
			 UNUSED const struct evkeyvalq *query)
{
	http_reply_text(request, HTTP_OK, "ok");
}

static void route_metrics(struct node *node, struct evhttp_request *request,
			  UNUSED const struct evkeyvalq *query)
{
	struct body body;

	metrics_write(body_open(&body), node);
	body_send(&body, request, "text/plain; version=0.0.4; charset=utf-8");
}

static route_fn *find_route(const char *path)
{
	static const struct {
		const char *path;
		route_fn *handle;
	} routes[] = {
		{"/", route_index},	    {"/job", route_job},
		{"/healthz", route_health}, {"/metrics", route_metrics},
		{"/stream", route_stream},  {"/debug/pprof/profile", route_profile},
	};

	for (size_t i = 0; path && i < ARRAY_SIZE(routes); i++)
		if (!strcmp(path, routes[i].path))
			return routes[i].handle;
	return NULL;
}

static void ask_for_token(struct evhttp_request *request)
{
	evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate",
			  "Basic realm=\"gpusampd: any name, and the token as the password\"");
	http_reply_text(request, STATUS_UNAUTHORIZED,
			"this needs the token, as a bearer token or as the password; it is in the "
			"file 'token' in the service's state folder");
}

static size_t request_bytes(struct evhttp_request *request)
{
	size_t size_bytes = strlen(evhttp_request_get_uri(request));
	const struct evkeyval *header;

	TAILQ_FOREACH(header, evhttp_request_get_input_headers(request), next)
	size_bytes += strlen(header->key) + strlen(header->value);
	return size_bytes;
}

static void handle(struct evhttp_request *request, void *context)
{
	struct node *node = context;
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
	route_fn *route = find_route(evhttp_uri_get_path(uri));
	const char *authorization =
		evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
	struct evkeyvalq query;

	if (request_bytes(request) > REQUEST_LIMIT_BYTES) {
		http_reply_text(request, STATUS_HEADERS_TOO_LARGE,
				"the request is too large: its URL and headers may have %d bytes",
				REQUEST_LIMIT_BYTES);
	} else if (route != route_health && !access_has_token(authorization, node->token)) {
		ask_for_token(request);
	} else if (!route) {
		http_reply_text(request, HTTP_NOTFOUND, "there is no such page; / lists them");
	} else if (evhttp_parse_query_str(evhttp_uri_get_query(uri) ?: "", &query) < 0) {
		http_reply_text(request, HTTP_BADREQUEST, "the query is not NAME=VALUE&...");
	} else {
		route(node, request, &query);
		evhttp_clear_headers(&query);
	}
}

int http_open(struct node *node, struct http **ret_http, struct error *err)
{
	struct evconnlistener *listener = NULL;
	int rc = listener_open_tcp(node->base, node->config->listen, &listener, err);

	if (rc < 0)
		return rc;

	struct http *http = xcalloc(1, sizeof(*http));
	http->address = listener_tcp_name(listener);
	http->server = evhttp_new(node->base);
	if (!http->server || !evhttp_bind_listener(http->server, listener))
		abort();
	evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET);
	evhttp_set_max_headers_size(http->server, READING_LIMIT_BYTES);
	evhttp_set_max_body_size(http->server, 0);
	evhttp_set_timeout(http->server, PATIENCE_S);
	evhttp_set_gencb(http->server, handle, node);
	*ret_http = http;
	return 0;
}

void http_close(struct http *http)
{
	if (!http)
		return;
	evhttp_free(http->server);
	free(http->address);
	free(http);
}

const char *http_address(const struct http *http)
{
	return http->address;
}
