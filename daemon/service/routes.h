/* SPDX-License-Identifier: Apache-2.0 */
/* What the HTTP routes are made with, and those that have files of their own. */
#pragma once

#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "daemon/service/node.h"

/* A reply's body, written with stdio. */
struct body {
	FILE *out;
	char *bytes;
	size_t size_bytes;
};

FILE *body_open(struct body *body);

/* Sends it with the status 200, and releases it. */
void body_send(struct body *body, struct evhttp_request *request, const char *content_type);

/* Replies with one line of plain text. */
void http_reply_text(struct evhttp_request *request, int status, const char *format, ...)
	PRINTF_LIKE(3, 4);

/*
 * Reads a parameter from 1 to @most into @number, which keeps its value if there is none. Returns
 * false after refusing the request.
 */
bool http_take_number(struct evhttp_request *request, const struct evkeyvalq *query,
		      const char *name, int most, int *number);

typedef void route_fn(struct node *node, struct evhttp_request *request,
		      const struct evkeyvalq *query);

route_fn route_index, route_job;      /* pages.c */
route_fn route_stream, route_profile; /* feeds.c */
