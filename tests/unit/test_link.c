/* SPDX-License-Identifier: Apache-2.0 */
#include <criterion/criterion.h>

#include "daemon/base/clock.h"
#include "daemon/link/calibration.h"
#include "daemon/link/translator.h"

#define OWNER 7
#define EPOCH_TICKS UINT64_C(1800000000000000000)
#define LAUNCH_ROW 0

static _Alignas(8) uint8_t bytes[256];
static struct ring_reader reader = {bytes, sizeof(bytes), 0};
static struct ring_record record;

static uint64_t place(uint64_t position, uint32_t body_bytes)
{
	uint64_t word = record_word(position, RECORD_NAME, body_bytes);

	memcpy(bytes + position % sizeof(bytes), &word, sizeof(word));
	return position + record_span(body_bytes);
}

Test(ring, waits_for_a_record_that_is_being_written)
{
	uint64_t head = place(24, 3);

	cr_assert_eq(ring_next(&reader, head, false, &record), RING_UNFINISHED);
	place(0, 16);
	cr_assert_eq(ring_next(&reader, head, false, &record), RING_RECORD);
	cr_assert_eq(ring_next(&reader, head, false, &record), RING_RECORD);
	cr_assert_eq(record.size_bytes, 3);
	cr_assert_eq(ring_next(&reader, head, false, &record), RING_EMPTY);
}

Test(ring, skips_what_a_killed_writer_left_unfinished)
{
	uint64_t head = place(24, 3);

	cr_assert_eq(ring_next(&reader, head, true, &record), RING_INVALID);
	cr_assert_eq(ring_next(&reader, head, true, &record), RING_RECORD);
	cr_assert_eq(record.size_bytes, 3);
}

Test(ring, does_not_read_the_last_lap_again)
{
	place(0, 16);
	reader.position = sizeof(bytes);
	cr_assert_eq(ring_next(&reader, sizeof(bytes) + 24, false, &record), RING_UNFINISHED);
}

Test(ring, refuses_sizes_and_heads_that_leave_the_ring)
{
	reader.position = 240;
	cr_assert_eq(ring_next(&reader, place(240, 64), false, &record), RING_INVALID);
	cr_assert_eq(ring_next(&reader, UINT64_C(1) << 40, false, &record), RING_INVALID);
	cr_assert_eq(ring_next(&reader, UINT64_C(1) << 40, false, &record), RING_EMPTY);
}

static struct calibration calibration;

/* Adds a reading each 50 ms for a second. */
static void run_clock(int64_t from_ns, uint64_t from_ticks, double ticks_per_ns)
{
	for (int64_t ns = 0; ns < SECOND; ns += 50 * MILLISECOND)
		calibration_add(&calibration, from_ns + ns,
				from_ticks + (uint64_t)((double)ns * ticks_per_ns));
}

static void assert_converts(uint64_t ticks, int64_t expected_ns)
{
	int64_t time_ns = calibration_convert(&calibration, ticks);

	cr_assert_leq(labs(time_ns - expected_ns), 2, "%ld, not %ld", time_ns, expected_ns);
}

Test(calibration, follows_drift)
{
	run_clock(SECOND, EPOCH_TICKS, 1.0005);
	assert_converts(EPOCH_TICKS + 520260000, SECOND + 520 * MILLISECOND);
}

Test(calibration, places_times_on_both_sides_of_a_step)
{
	run_clock(SECOND, EPOCH_TICKS, 1);
	run_clock(2 * SECOND, EPOCH_TICKS + 30 * SECOND, 1);
	run_clock(3 * SECOND, EPOCH_TICKS - 30 * SECOND, 1);
	assert_converts(EPOCH_TICKS + 990 * MILLISECOND, SECOND + 990 * MILLISECOND);
	assert_converts(EPOCH_TICKS + 30 * SECOND + 5000, 2 * SECOND + 5000);
	assert_converts(EPOCH_TICKS - 30 * SECOND - 5000, 3 * SECOND - 5000);
}

Test(calibration, learns_a_clock_with_another_unit)
{
	run_clock(SECOND, EPOCH_TICKS, 1);
	run_clock(2 * SECOND, 9000000000000, 2.5);
	assert_converts(9000000000000 + 25000, 2 * SECOND + 10000);
	assert_converts(9000000000000 - 25000, 2 * SECOND - 10000);
	assert_converts(EPOCH_TICKS + 10000, SECOND + 10000);
}

Test(calibration, gives_no_time_far_from_every_reading)
{
	cr_assert_eq(calibration_convert(&calibration, EPOCH_TICKS), 0);
	run_clock(SECOND, EPOCH_TICKS, 1);
	cr_assert_eq(calibration_convert(&calibration, 12345), 0);
}

static struct catalog *catalog;
static struct translator *translator;
static VEC(struct event) events;
static const struct record_call *open_call;

static void collect(UNUSED struct sink *sink, const struct event *event)
{
	cr_assert_lt(event->stack, catalog->stacks.count);
	cr_assert_lt(event->name, catalog->strings.count);
	cr_assert_lt(event->device, catalog->devices.count);
	cr_assert(!event_has_duration(event->kind) || event->end_ns >= event->start_ns);
	vec_push(&events, *event);
}

static uint32_t find_thread(UNUSED void *context, uint32_t tid, const char *name)
{
	return catalog_thread(catalog, 1, tid, name);
}

static void closing(UNUSED void *context)
{
	if (open_call)
		translator_clip(translator, open_call);
}

static void changed(UNUSED void *context, UNUSED const struct link_status *status)
{
}

static void put(enum record_kind kind, const void *body, size_t size_bytes)
{
	record.kind = kind;
	record.size_bytes = size_bytes;
	memcpy(record.body, body, size_bytes);
	translator_put(translator, &record);
}

#define PUT(kind, type, ...) put(kind, &(struct type){__VA_ARGS__}, sizeof(struct type))

static void begin(void)
{
	static struct sink sink = {collect};

	catalog = catalog_new();
	translator = translator_new(&(struct translator_options){
		.catalog = catalog,
		.process = catalog_process(catalog, (struct process){.pid = 1}),
		.sink = &sink,
		.owner = OWNER,
		.find_thread = find_thread,
		.closing = closing,
		.changed = changed,
	});
	translator_set_time(translator, SECOND);
	PUT(RECORD_HELLO, record_hello, .owner = OWNER);
	PUT(RECORD_STATE, record_state, .time_ns = 1000, .state = AGENT_ACTIVE);
}

static void end(void)
{
	translator_free(translator);
	catalog_free(catalog);
	vec_free(&events);
}

TestSuite(translator, .init = begin, .fini = end);

Test(translator, ignores_what_was_meant_for_another_daemon)
{
	PUT(RECORD_HELLO, record_hello, .owner = OWNER - 1);
	PUT(RECORD_CALL, record_call, .start_ns = 2000, .end_ns = 3000, .tid = 5);
	translator_report_losses(translator);
	cr_assert_eq(events.count, 0);
}

Test(translator, delivers_a_call_that_straddles_the_end_once)
{
	open_call = &(struct record_call){.start_ns = 2000, .tid = 5, .function = LAUNCH_ROW};
	PUT(RECORD_STATE, record_state, .time_ns = 5000, .state = AGENT_STOPPING);
	PUT(RECORD_CALL, record_call, .start_ns = 2000, .end_ns = 6000, .tid = 5);
	PUT(RECORD_CALL, record_call, .start_ns = 3000, .end_ns = 7000, .tid = 6);
	PUT(RECORD_CALL, record_call, .start_ns = 8000, .end_ns = 9000, .tid = 6);

	cr_assert_eq(events.count, 2);
	vec_foreach(event, &events) {
		cr_assert_eq(event->end_ns, 5000);
		cr_assert_eq(event->flags, FLAG_CLIPPED);
	}
	cr_assert_eq(translator_status(translator)->first_call_ns, 2000);
}

Test(translator, does_not_repeat_a_call_that_ended_as_the_job_was_killed)
{
	open_call = &(struct record_call){.start_ns = 2000, .end_ns = 3000, .tid = 5};
	put(RECORD_CALL, open_call, sizeof(*open_call));
	translator_enter(translator, LINK_EXITED, 5000, "");
	cr_assert_eq(events.count, 1);
}

Test(translator, numbers_the_per_thread_stream_for_each_thread)
{
	for (uint32_t i = 0; i < 4; i++)
		PUT(RECORD_CALL, record_call, .start_ns = 2000 + i, .end_ns = 3000,
		    .tid = 5 + i % 2, .stream = i < 2 ? STREAM_PER_THREAD : STREAM_LEGACY);

	cr_assert_neq(events.items[0].stream, events.items[1].stream);
	cr_assert_eq(events.items[2].stream, events.items[3].stream);
	cr_assert_eq(events.items[3].flags, FLAG_DEFAULT_STREAM);
}

Test(translator, counts_records_that_make_no_sense)
{
	PUT(RECORD_CALL, record_call, .start_ns = 3000, .end_ns = 2000, .tid = 5);
	PUT(RECORD_CALL, record_call, .start_ns = 2000, .end_ns = INT64_MAX, .tid = 5);
	PUT(RECORD_CALL, record_call, .start_ns = 2000, .end_ns = 3000, .tid = 5, .function = 999);
	PUT(RECORD_CODE, record_code, .table_bytes = UINT32_MAX, .python_minor = 11);
	PUT(RECORD_OPERATION, record_operation, .device = 100000);
	put(RECORD_CALL, "short", 5);
	put(RECORD_KINDS, "", 0);
	translator_report_losses(translator);

	cr_assert_eq(events.count, 1);
	cr_assert_eq(events.items[0].type, LOSS_INVALID);
	cr_assert_eq(events.items[0].amount, 7);
}

Test(translator, keeps_its_events_sound_on_random_records)
{
	static const uint32_t edges[] = {0, 0, 0, 0, 0, 0, 1, 2, 11, 2000, INT32_MAX, UINT32_MAX};
	unsigned int seed = 1;

	for (int round = 0; round < 200000; round++) {
		uint32_t words[32];

		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			words[i] = edges[rand_r(&seed) % ARRAY_SIZE(edges)];
		put(RECORD_STATE + rand_r(&seed) % (RECORD_KINDS - RECORD_STATE), words,
		    rand_r(&seed) % (sizeof(words) + 1));
	}
	cr_assert_gt(events.count, 1000);
}
