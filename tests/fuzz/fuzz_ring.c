/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Any records in the agent's ring, through the analysis. The target writes the word in front of
 * each, as mutation would rarely find one with the right tag, and raw pieces stand for damage.
 */
#include "daemon/link/translator.h"
#include "tests/fuzz/fuzz.h"

/* Small, so that it wraps often. */
#define SMALL_RING_BYTES 1024

struct job {
	struct catalog *catalog;
	uint32_t process;
	struct sink *sink;
	struct translator *translator;
	struct ring_reader reader;
	uint8_t *ring;
	uint64_t head;
};

static uint32_t find_thread(void *context, uint32_t tid, const char *name)
{
	struct job *job = context;

	return catalog_thread(job->catalog, job->process, tid, name);
}

/* Whatever the ring begins with stands for the slot of a thread that is in a call. */
static void closing(void *context)
{
	struct job *job = context;

	translator_clip(job->translator, (const struct record_call *)job->ring);
}

static void changed(void *context, const struct link_status *status)
{
	struct job *job = context;
	struct event event = {.kind = EVENT_COVERAGE,
			      .type = status->state == LINK_ACTIVE ? LEVEL_FULL : LEVEL_NONE,
			      .owner = job->process,
			      .start_ns = status->since_ns};

	sink_put(job->sink, &event);
}

static void write_bytes(struct job *job, const void *bytes, size_t size_bytes)
{
	for (size_t i = 0; i < size_bytes; i++)
		job->ring[job->head++ % SMALL_RING_BYTES] = ((const uint8_t *)bytes)[i];
	job->head = roundup(job->head, sizeof(uint64_t));
}

static void drain(struct job *job, bool abandoned)
{
	static struct ring_record record;

	for (;;) {
		uint64_t position = job->reader.position;
		enum ring_result result = ring_next(&job->reader, job->head, abandoned, &record);

		if (result == RING_EMPTY || result == RING_UNFINISHED)
			return;
		assert(job->reader.position > position && job->reader.position <= job->head);
		if (result == RING_RECORD)
			translator_put(job->translator, &record);
	}
}

static void write_pieces(struct job *job, const uint8_t *bytes, const uint8_t *end)
{
	while (end - bytes >= (ptrdiff_t)sizeof(struct ring_piece)) {
		struct ring_piece piece = *(const struct ring_piece *)bytes;
		uint64_t word = record_word(job->head, piece.kind, piece.body_bytes);

		bytes += sizeof(piece);

		size_t body_bytes = MIN(piece.body_bytes, end - bytes);

		if (piece.kind != RING_PIECE_RAW)
			write_bytes(job, &word, sizeof(word));
		write_bytes(job, bytes, body_bytes);
		bytes += body_bytes;
		drain(job, body_bytes % 2);
	}
	drain(job, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO_FREE uint8_t *ring = xcalloc(1, SMALL_RING_BYTES);
	struct checked_analysis *checked = checked_analysis_new(catalog);
	struct job job = {
		.catalog = catalog,
		.process = catalog_process(catalog, (struct process){.pid = 1, .rank = -1}),
		.sink = &checked->sink,
		.reader = {.bytes = ring, .size_bytes = SMALL_RING_BYTES},
		.ring = ring,
	};
	struct translator_options options = {
		.catalog = catalog,
		.process = job.process,
		.sink = job.sink,
		.owner = RING_OWNER,
		.find_thread = find_thread,
		.closing = closing,
		.changed = changed,
		.context = &job,
	};

	job.translator = translator_new(&options);
	translator_set_time(job.translator, RING_NOW_NS);
	write_pieces(&job, bytes, bytes + size_bytes);
	translator_report_losses(job.translator);
	translator_free(job.translator);
	checked_analysis_end(checked);
	return 0;
}
