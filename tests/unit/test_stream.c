// SPDX-License-Identifier: Apache-2.0
#include <criterion/criterion.h>
#include <errno.h>

#include "cli/load.h"
#include "daemon/stream/encoder.h"
#include "tests/unit/timeline.h"

struct buffer {
	struct outlet outlet;
	VEC(uint8_t) bytes;
};

static void append(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	struct buffer *buffer = CONTAINER_OF(outlet, struct buffer, outlet);

	memcpy(vec_at(&buffer->bytes, buffer->bytes.count + size_bytes - 1) + 1 - size_bytes, bytes,
	       size_bytes);
}

static void flush(UNUSED struct outlet *outlet)
{
}

static void buffer_free(struct buffer *buffer)
{
	vec_free(&buffer->bytes);
}

#define BUFFER(name)                                                                               \
	__attribute__((cleanup(buffer_free))) struct buffer name = {{append, flush}, {0}}

/* Into a catalog that already has entries, so that every id must be translated. */
static int load(const struct buffer *buffer, size_t size_bytes, int64_t *ret_line_2_ns,
		struct error *err)
{
	AUTO(timeline_free) struct timeline *other = timeline_new(0);
	AUTO(tally_free) struct tally *tally = tally_new();
	AUTO(input_free)
	struct input *input = input_from_memory("x.gsp", buffer->bytes.items, size_bytes);
	struct analysis_adder adder = analysis_adder(tally);

	timeline_call(other, timeline_line(other, 99), "other.py", "other");
	int rc = load_input(input, other->catalog, NULL, &adder.client, err);

	AUTO(report_free)
	Gpusampd__Report *report = report_new(other->catalog, tally, &(struct report_options){0});
	*ret_line_2_ns = report->blocked_ns ? report_line(report, 2)->blocked_ns : 0;
	return rc;
}

static int64_t encode_events(struct buffer *buffer)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_random(1);
	AUTO(encoder_free)
	struct encoder *encoder = encoder_new(timeline->catalog, &buffer->outlet, 0, false);

	for (size_t i = 0; i < timeline->events.count; i++) {
		encoder_event(encoder, &timeline->events.items[i]);
		if (i % 3000 == 2999)
			encoder_flush(encoder);
	}
	encoder_end(encoder);

	AUTO(report_free) Gpusampd__Report *report = timeline_report(timeline);
	return report_line(report, 2)->blocked_ns;
}

Test(stream, events_come_back_whole_past_records_of_unknown_kinds)
{
	BUFFER(buffer);
	int64_t expected_ns = encode_events(&buffer), found_ns = 0;

	append(&buffer.outlet, "\x03\x72\x01\x00", 4);
	cr_assert_eq(load(&buffer, buffer.bytes.count, &found_ns, NULL), 0);
	cr_assert_eq(found_ns, expected_ns);
}

Test(stream, a_cut_stream_gives_what_came_before_and_a_warning)
{
	BUFFER(buffer);
	int64_t whole_ns = encode_events(&buffer), found_ns = 0;
	struct error err = {0};

	cr_assert_eq(load(&buffer, buffer.bytes.count * 3 / 4, &found_ns, &err), 1);
	cr_assert_str_eq(err.message, "x.gsp was cut short");
	cr_assert(found_ns > 0 && found_ns < whole_ns);
}

Test(stream, a_newer_format_is_refused_with_the_remedy)
{
	BUFFER(buffer);
	int64_t found_ns = encode_events(&buffer);
	struct error err = {0};

	((uint8_t *)memmem(buffer.bytes.items, 32, STREAM_MAGIC "\x10", 9))[9]++;
	cr_assert_eq(load(&buffer, buffer.bytes.count, &found_ns, &err), -EPROTONOSUPPORT);
	cr_assert_str_eq(err.hint, "install a newer gpusampd");
}

Test(stream, summaries_on_two_channels_add_up)
{
	BUFFER(buffer);
	struct timeline *timelines[2];
	struct encoder *encoders[2];
	int64_t expected_ns = 0, found_ns = 0;

	for (size_t i = 0; i < 2; i++) {
		AUTO(tally_free) struct tally *tally = tally_new();

		timelines[i] = timeline_random(i + 1);
		encoders[i] = encoder_new(timelines[i]->catalog, &buffer.outlet, i + 5, true);
		timeline_analyse(timelines[i], tally);
		encoder_summary(encoders[i], &tally->sum);

		AUTO(report_free) Gpusampd__Report *report = timeline_report(timelines[i]);
		expected_ns += report_line(report, 2)->blocked_ns;
	}
	for (size_t i = 0; i < 2; i++) {
		encoder_end(encoders[i]);
		encoder_free(encoders[i]);
		timeline_free(timelines[i]);
	}
	cr_assert_eq(load(&buffer, buffer.bytes.count, &found_ns, NULL), 0);
	cr_assert_eq(found_ns, expected_ns);
}
