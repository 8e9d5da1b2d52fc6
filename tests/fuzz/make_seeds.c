/* SPDX-License-Identifier: Apache-2.0 */
/* Usage: make-seeds TRACE. Writes the first inputs of the binary formats, below this folder. */
#include <err.h>
#include <stdio.h>

#include "cli/trace/trace.h"
#include "daemon/agent/protocol.h"
#include "daemon/stream/encoder.h"
#include "tests/fuzz/fuzz.h"

struct converter {
	struct outlet outlet;
	struct sink sink;
	struct analysis_client client;
	struct encoder *encoder;
	struct analysis *analysis;
	FILE *out;
};

static FILE *create(const char *path)
{
	FILE *out = fopen(path, "we");

	if (!out)
		err(1, "%s", path);
	return out;
}

static void write_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	fwrite(bytes, 1, size_bytes, CONTAINER_OF(outlet, struct converter, outlet)->out);
}

static void flush(struct outlet *outlet)
{
	fflush(CONTAINER_OF(outlet, struct converter, outlet)->out);
}

static void take_event(struct sink *sink, const struct event *event)
{
	struct converter *converter = CONTAINER_OF(sink, struct converter, sink);

	encoder_event(converter->encoder, event);
	sink_put(analysis_sink(converter->analysis), event);
}

static void take_summary(struct analysis_client *client, const Gpusampd__Summary *summary)
{
	encoder_summary(CONTAINER_OF(client, struct converter, client)->encoder, summary);
}

static void write_recording(const char *path, const char *trace, bool summaries_only)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(input_free) struct input *input = NULL;
	struct converter converter = {
		.outlet = {write_record, flush},
		.sink = {take_event},
		.client = {.summary = take_summary},
		.out = create(path),
	};
	struct error error = {0};

	converter.encoder = encoder_new(catalog, &converter.outlet, 0, summaries_only);
	converter.analysis = analysis_new(catalog, NULL, &converter.client);
	if (input_open(trace, &input, &error) ||
	    trace_read(input, catalog, &converter.sink, &error))
		errx(1, "%s", error.message);
	analysis_finish(converter.analysis);
	encoder_end(converter.encoder);
	analysis_free(converter.analysis);
	encoder_free(converter.encoder);
	fclose(converter.out);
}

/* Writes a record, followed by the bytes of a string literal. */
#define PIECE(kind, tail, type, ...)                                                               \
	do {                                                                                       \
		fwrite(&(struct ring_piece){kind, sizeof(struct type) + sizeof(tail) - 1},         \
		       sizeof(struct ring_piece), 1, out);                                         \
		fwrite(&(struct type){__VA_ARGS__}, sizeof(struct type), 1, out);                  \
		fwrite(tail, 1, sizeof(tail) - 1, out);                                            \
	} while (0)

static void write_ring(const char *path)
{
	FILE *out = create(path);
	int64_t now = RING_NOW_NS;

	PIECE(RECORD_HELLO, "", record_hello, .owner = RING_OWNER);
	PIECE(RECORD_CLOCK, "", record_clock, .time_ns = now - SECOND, .ticks = now - SECOND);
	PIECE(RECORD_CLOCK, "", record_clock, .time_ns = now, .ticks = now);
	PIECE(RECORD_STATE, "", record_state, .time_ns = now, .state = AGENT_ACTIVE);
	PIECE(RECORD_DEVICE, "", record_device, .uuid = {1}, .name = "GPU");
	PIECE(RECORD_THREAD, "", record_thread, .tid = 1, .pthread = 7, .name = "python");
	PIECE(RECORD_NAME, "kernel", record_name, .key = 1);
	PIECE(RECORD_CODE, "a.pyf\x80\0", record_code, .address = 8, .first_line = 1,
	      .file_bytes = 4, .name_bytes = 1, .table_bytes = 2, .file_width = 1, .name_width = 1,
	      .python_minor = 11);
	PIECE(RECORD_STACK, "\x08\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", record_stack, .key = 2);
	PIECE(RECORD_CALL, "", record_call, .start_ns = now + 10, .end_ns = now + 20, .stack = 2,
	      .stream = STREAM_LEGACY, .tid = 1, .correlation = 1);
	PIECE(RECORD_OPERATION, "", record_operation, .start = now + 30, .end = now + 90, .name = 1,
	      .stream = 7, .correlation = 1);
	PIECE(RECORD_LINK, "", record_link, .time = now + 15, .correlation = 1, .stream = 7);
	PIECE(RECORD_OVERHEAD, "", record_overhead, .start = now + 11, .end = now + 19,
	      .thread = 7);
	PIECE(RECORD_SAMPLE, "", record_sample, .time_ns = now + 50, .stack = 2, .period_ns = 10,
	      .tid = 1);
	PIECE(RECORD_STATE, "", record_state, .time_ns = now + 100, .state = AGENT_IDLE);
	fclose(out);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: make-seeds TRACE");
	write_recording("recording/events", argv[1], false);
	write_recording("recording/summaries", argv[1], true);
	write_ring("ring/window");
	return 0;
}
