/* SPDX-License-Identifier: Apache-2.0 */
/* The HTTP server: its routes, its limits and the token. */
#pragma once

#include "daemon/service/node.h"

struct http;

int http_open(struct node *node, struct http **ret_http, struct error *err);

/* Also drops its clients. Accepts NULL. */
void http_close(struct http *http);

/* "127.0.0.1:9747", with the port that it really has. */
const char *http_address(const struct http *http);
