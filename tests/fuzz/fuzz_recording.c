/* SPDX-License-Identifier: Apache-2.0 */
/* Any bytes as a recording, compressed or not: its events are analysed, or its summaries added. */
#include "cli/input.h"
#include "daemon/stream/decoder.h"
#include "tests/fuzz/fuzz.h"

/* Pieces of an odd size make records straddle them. */
#define PIECE_BYTES 251

struct reader {
	struct decoder_client client;
	struct catalog *catalog;
	struct tally *tally;
};

static struct sink *begin(struct decoder_client *client, const Gpusampd__Header *header)
{
	struct reader *reader = CONTAINER_OF(client, struct reader, client);

	return header->summaries_only ? NULL : &checked_analysis_new(reader->catalog)->sink;
}

static void add_summary(struct decoder_client *client, const Gpusampd__Summary *summary)
{
	tally_add(CONTAINER_OF(client, struct reader, client)->tally, summary);
}

static void end(UNUSED struct decoder_client *client, struct sink *sink, UNUSED bool whole)
{
	if (sink)
		checked_analysis_end(CONTAINER_OF(sink, struct checked_analysis, sink));
}

static void decode(struct input *input, struct reader *reader)
{
	AUTO(decoder_free) struct decoder *decoder = decoder_new(reader->catalog, &reader->client);
	const uint8_t *bytes = NULL;
	struct error err = {0};

	for (ssize_t got; (got = input_next(input, &bytes, &err)) > 0;) {
		for (ssize_t at = 0; at < got; at += PIECE_BYTES) {
			if (decoder_feed(decoder, bytes + at, MIN(got - at, PIECE_BYTES), &err)) {
				assert(err.message[0]);
				return;
			}
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(tally_free) struct tally *tally = tally_new();
	AUTO(input_free) struct input *input = input_from_memory("recording", bytes, size_bytes);
	struct reader reader = {
		{.begin = begin, .summary = add_summary, .end = end}, catalog, tally};

	decoder_recognise(bytes, size_bytes);
	decode(input, &reader);
	make_report(catalog, tally);
	return 0;
}
