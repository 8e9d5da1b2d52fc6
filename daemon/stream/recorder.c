// SPDX-License-Identifier: Apache-2.0
#include "daemon/stream/recorder.h"

#include "daemon/analysis/analysis.h"
#include "daemon/base/clock.h"
#include "daemon/stream/encoder.h"

/* The most that a crash loses. Shorter frames would compress worse. */
#define FLUSH_PERIOD_NS (500 * MILLISECOND)

struct recorder {
	struct sink sink;
	struct analysis_client client;
	struct analysis *analysis;
	struct encoder *encoder;
	struct tally *tally;
	int64_t to_unix_ns;
	int64_t flushed_ns;
};

static void take_event(struct sink *sink, const struct event *from)
{
	struct recorder *recorder = CONTAINER_OF(sink, struct recorder, sink);
	struct event event = *from;

	if (event.start_ns)
		event.start_ns += recorder->to_unix_ns;
	if (event.end_ns)
		event.end_ns += recorder->to_unix_ns;

	if (recorder->encoder)
		encoder_event(recorder->encoder, &event);
	sink_put(analysis_sink(recorder->analysis), &event);

	if (recorder->encoder && event.kind == EVENT_HORIZON &&
	    monotonic_ns() - recorder->flushed_ns >= FLUSH_PERIOD_NS) {
		encoder_flush(recorder->encoder);
		recorder->flushed_ns = monotonic_ns();
	}
}

static void take_summary(struct analysis_client *client, const Gpusampd__Summary *summary)
{
	struct recorder *recorder = CONTAINER_OF(client, struct recorder, client);

	tally_add(recorder->tally, summary);
	if (recorder->encoder)
		encoder_summary(recorder->encoder, summary);
}

struct recorder *recorder_new(struct catalog *catalog, const struct recorder_options *options)
{
	struct recorder *recorder = xcalloc(1, sizeof(*recorder));

	recorder->sink.put = take_event;
	recorder->client.summary = take_summary;
	recorder->analysis = analysis_new(catalog, options->rules, &recorder->client);
	if (options->outlet)
		recorder->encoder =
			encoder_new(catalog, options->outlet, 0, options->summaries_only);
	recorder->tally = tally_new();
	/* Taken once, so that setting the system's clock never bends a recording. */
	recorder->to_unix_ns = clock_ns(CLOCK_REALTIME) - monotonic_ns();
	return recorder;
}

void recorder_free(struct recorder *recorder)
{
	if (!recorder)
		return;

	analysis_free(recorder->analysis);
	encoder_free(recorder->encoder);
	tally_free(recorder->tally);
	free(recorder);
}

struct sink *recorder_sink(struct recorder *recorder)
{
	return &recorder->sink;
}

void recorder_finish(struct recorder *recorder)
{
	analysis_finish(recorder->analysis);
	if (recorder->encoder)
		encoder_end(recorder->encoder);
}

const struct tally *recorder_tally(const struct recorder *recorder)
{
	return recorder->tally;
}
