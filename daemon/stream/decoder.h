/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads a stream that nothing is known about. Definitions go into a catalog, which may hold other
 * things already, and events and summaries are handed on with the catalog's ids.
 */
#pragma once

#include <stream.pb-c.h>

#include "daemon/base/error.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"

struct decoder;

/* Embed it, and get back with CONTAINER_OF(). */
struct decoder_client {
	/* A channel opens. Returns where its events go, or NULL to get its summaries instead. */
	struct sink *(*begin)(struct decoder_client *client, const Gpusampd__Header *header);
	void (*summary)(struct decoder_client *client, const Gpusampd__Summary *summary);
	/* A channel closes, with the sink that begin() gave. It is not @whole if it was cut short.
	 */
	void (*end)(struct decoder_client *client, struct sink *sink, bool whole);
	/* Optional. Stands in for catalog_process(), where several channels are of one process. */
	uint32_t (*process)(struct decoder_client *client, const struct process *process);
};

/* Whether a stream could begin with @bytes. */
bool decoder_recognise(const uint8_t *bytes, size_t size_bytes);

struct decoder *decoder_new(struct catalog *catalog, struct decoder_client *client);

/* Closes the channels that are still open. */
void decoder_free(struct decoder *decoder);
DEFINE_AUTO(struct decoder, decoder_free)

/*
 * Takes the next bytes, in pieces of any size. Returns 0, -EPROTONOSUPPORT for a newer format, or
 * -EBADMSG for damage. What came before a failure has been delivered.
 */
int decoder_feed(struct decoder *decoder, const uint8_t *bytes, size_t size_bytes,
		 struct error *err);
