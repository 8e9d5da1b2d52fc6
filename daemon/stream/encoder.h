/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Writes one channel of a stream. It sends the header first, and each definition of the catalog
 * before the first record that could use it, so a new encoder serves a reader who joins late.
 */
#pragma once

#include <stream.pb-c.h>

#include "daemon/model/catalog.h"
#include "daemon/model/event.h"
#include "proto/framing.h"

struct encoder;

/* Borrows @catalog and @outlet. Writes nothing yet. */
struct encoder *encoder_new(const struct catalog *catalog, struct outlet *outlet, uint32_t channel,
			    bool summaries_only);
void encoder_free(struct encoder *encoder);
DEFINE_AUTO(struct encoder, encoder_free)

/* Adds @event, which may be a horizon, to the batch. A full batch is written. */
void encoder_event(struct encoder *encoder, const struct event *event);

void encoder_summary(struct encoder *encoder, const Gpusampd__Summary *summary);

/* Writes the batch and flushes the outlet. */
void encoder_flush(struct encoder *encoder);

/* The same, and marks the channel as whole. */
void encoder_end(struct encoder *encoder);
