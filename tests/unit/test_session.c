// SPDX-License-Identifier: Apache-2.0
/* The parts of a session that need no process: edges and source text. */
#include <criterion/criterion.h>

#include "daemon/session/edge.h"
#include "daemon/session/listing.h"

#define TRACED_NS (10 * SECOND)
#define AT(ms) (TRACED_NS + (ms)*MILLISECOND)

static struct edge edge;
static struct event waits[4];
static size_t wait_count;

static void keep(UNUSED struct sink *sink, const struct event *event)
{
	cr_assert_lt(wait_count, ARRAY_SIZE(waits));
	waits[wait_count++] = *event;
}

static struct sink sink = {keep};

static void begin(void)
{
	edge_begin(&edge, TRACED_NS, LEVEL_NO_INJECT);
}

static void end(void)
{
	edge_free(&edge);
}

TestSuite(edge, .init = begin, .fini = end);

/* One sample each millisecond. Returns the state that the last was left with. */
static int sample(uint32_t thread, int from_ms, int to_ms, uint32_t stack, uint16_t flags)
{
	struct event event = {0};

	for (int ms = from_ms; ms < to_ms; ms++) {
		event = (struct event){.kind = EVENT_SAMPLE,
				       .type = HOST_CPU,
				       .flags = flags,
				       .owner = thread,
				       .stack = stack,
				       .start_ns = AT(ms),
				       .amount = MILLISECOND};
		edge_observe(&edge, &event);
	}
	return event.type;
}

static void call(uint32_t thread, int ms)
{
	edge_observe(&edge, &(struct event){.kind = EVENT_CALL,
					    .type = CALL_STREAM_SYNC,
					    .owner = thread,
					    .start_ns = AT(ms),
					    .end_ns = AT(ms + 1)});
}

Test(edge, opens_at_a_first_call_that_comes_soon)
{
	sample(1, 0, 30, 7, FLAG_IN_DRIVER);
	cr_assert_eq(edge_opening(&edge, AT(30)), 0);
	cr_assert_eq(edge_settle(&edge, AT(30), &sink), TRACED_NS);

	call(1, 30);
	edge.open_ns = edge_opening(&edge, AT(40));
	cr_assert_eq(edge.open_ns, AT(30));
	cr_assert_eq(edge_settle(&edge, AT(900), &sink), AT(900));
	cr_assert_eq(wait_count, 0);
}

Test(edge, with_the_agent_it_opens_once_earlier_work_has_drained)
{
	edge_begin(&edge, TRACED_NS, LEVEL_FULL);
	edge_observe(&edge, &(struct event){.kind = EVENT_CALL,
					    .type = CALL_LAUNCH,
					    .owner = 1,
					    .start_ns = AT(5),
					    .end_ns = AT(6)});
	cr_assert_eq(edge_opening(&edge, AT(20)), 0);
	cr_assert_eq(edge_opening(&edge, AT(600)), AT(5));

	call(1, 30);
	call(1, 33);
	cr_assert_eq(edge_opening(&edge, AT(40)), AT(32));
}

Test(edge, a_long_spin_becomes_one_clipped_wait_and_holds_the_horizon)
{
	sample(1, 0, 800, 7, FLAG_IN_DRIVER);
	sample(1, 800, 810, 7, FLAG_NATIVE);
	sample(1, 810, 900, 7, FLAG_IN_DRIVER);
	edge.open_ns = edge_opening(&edge, AT(900));
	cr_assert_eq(edge.open_ns, TRACED_NS);
	cr_assert_eq(edge_settle(&edge, AT(900), &sink), TRACED_NS);

	sample(1, 900, 950, 8, 0);
	cr_assert_eq(edge_settle(&edge, AT(950), &sink), AT(950));
	cr_assert_eq(wait_count, 1);
	cr_assert(waits[0].flags & FLAG_CLIPPED);
	cr_assert_eq(waits[0].stack, 7);
	cr_assert_eq(waits[0].start_ns, TRACED_NS);
	cr_assert_eq(waits[0].end_ns, AT(900));
}

Test(edge, a_spin_that_is_preempted_at_the_end_lasts_to_the_end)
{
	const int turns_ms[] = {900, 930, 931};

	sample(1, 0, 900, 7, FLAG_IN_DRIVER);
	edge.open_ns = edge_opening(&edge, AT(900));
	for (size_t n = 0; n < ARRAY_SIZE(turns_ms); n++)
		edge_observe(&edge, &(struct event){.kind = EVENT_STATE,
						    .type = n % 2 ? HOST_CPU : HOST_RUN_QUEUE,
						    .owner = 1,
						    .start_ns = AT(turns_ms[n])});
	edge_finish(&edge, AT(1000), &sink);

	cr_assert_eq(wait_count, 1);
	cr_assert_eq(waits[0].end_ns, AT(1000));
}

Test(edge, one_thread_spins_while_another_opens_the_window)
{
	call(2, 10);
	sample(1, 0, 300, 7, FLAG_IN_DRIVER);
	edge.open_ns = edge_opening(&edge, AT(300));
	edge_finish(&edge, AT(200), &sink);
	cr_assert_eq(wait_count, 1);
	cr_assert_eq(waits[0].owner, 1);
	cr_assert_eq(waits[0].start_ns, AT(10));
	cr_assert_eq(waits[0].end_ns, AT(200));
}

Test(edge, samples_that_arrive_before_their_call_make_no_second_wait)
{
	sample(1, 5, 300, 7, FLAG_IN_DRIVER);
	call(1, 4);
	edge.open_ns = edge_opening(&edge, AT(300));
	edge_finish(&edge, AT(300), &sink);
	cr_assert_eq(wait_count, 0);
}

Test(edge, native_work_that_dips_into_the_driver_is_no_wait)
{
	sample(1, 0, 10, 7, FLAG_IN_DRIVER);
	sample(1, 10, 700, 7, FLAG_NATIVE);
	edge.open_ns = edge_opening(&edge, AT(700));
	edge_finish(&edge, AT(700), &sink);
	cr_assert_eq(wait_count, 0);
}

Test(edge, without_ebpf_the_first_run_is_not_called_cpu_time)
{
	edge_begin(&edge, TRACED_NS, LEVEL_NO_EBPF);
	cr_assert_eq(sample(1, 0, 700, 7, 0), HOST_UNDETERMINED);
	cr_assert_eq(sample(1, 700, 710, 8, 0), HOST_CPU);
	cr_assert_eq(sample(1, 710, 720, 7, 0), HOST_CPU);
}

static const char *line_of(struct catalog *catalog, const char *text, uint32_t line)
{
	uint32_t file = catalog_string(catalog, text);

	listing_add_text(catalog, file, text, strlen(text), NULL, 0);
	return catalog_source(catalog, file, line);
}

Test(listing, lines_are_split_and_decoded_as_python_does)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();

	cr_assert_str_eq(line_of(catalog, "\xef\xbb\xbfx = 1\r\ny = 2", 1), "x = 1");
	cr_assert_str_eq(line_of(catalog, "a\r\nb\rc\n\fd\ne", 5), "e");
	cr_assert_str_eq(line_of(catalog, "#!python\n# coding: latin-1\n'\xe9'\n", 3), "'é'");
	cr_assert_str_eq(line_of(catalog, "coding = 'latin-1'\n'é'\n", 2), "'é'");
}

Test(listing, only_the_lines_asked_for_are_kept)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	uint32_t file = catalog_string(catalog, "library.py");
	const uint32_t lines[] = {0, 2, 2, 4, 99};

	listing_add_text(catalog, file, "a\nb\nc\nd\n", 8, lines, ARRAY_SIZE(lines));
	cr_assert_null(catalog_source(catalog, file, 1));
	cr_assert_str_eq(catalog_source(catalog, file, 2), "b");
	cr_assert_null(catalog_source(catalog, file, 3));
	cr_assert_str_eq(catalog_source(catalog, file, 4), "d");
}
