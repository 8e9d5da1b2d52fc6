/* SPDX-License-Identifier: Apache-2.0 */
/* One connection to a service's stream, by socket or by URL, on an event loop. */
#pragma once

#include <event2/event.h>

#include "daemon/base/error.h"

struct tuner;

/* Embed it, and get back with CONTAINER_OF(). Neither function may free the tuner. */
struct tuner_client {
	void (*bytes)(struct tuner_client *client, const uint8_t *bytes, size_t size_bytes);
	/* Called once. @rc is -EACCES or -EINVAL where trying again cannot help. */
	void (*lost)(struct tuner_client *client, int rc, const struct error *err);
};

/* @address is a socket's path or an http:// URL. Only a URL needs @token, which may be NULL. */
int tuner_open(struct event_base *base, const char *address, const char *token,
	       struct tuner_client *client, struct tuner **ret_tuner, struct error *err);

/* Accepts NULL. */
void tuner_free(struct tuner *tuner);
