// SPDX-License-Identifier: Apache-2.0
/* Small timelines whose answers can be worked out by hand. */
#include <criterion/criterion.h>

#include "tests/unit/timeline.h"

#define LINE(number) timeline_line(timeline, number)
#define NEAR(value, expected, margin)                                                              \
	cr_assert(llabs((value) - (expected)) <= (margin), "%lld is not near %lld",                \
		  (long long)(value), (long long)(expected))

static Gpusampd__Report *finish(struct timeline *timeline)
{
	timeline_set_level(timeline, LEVEL_NONE);
	return timeline_report(timeline);
}

Test(analysis, a_wait_before_host_work_costs_the_overlap_that_it_prevents)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	for (int step = 0; step < 100; step++) {
		timeline_launch(timeline, LINE(1), 1, 10 * MILLISECOND);
		timeline_read(timeline, LINE(2), 1, step % 2);
		timeline_compute(timeline, LINE(3), 6 * MILLISECOND);
	}

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_eq(report_line(report, 2)->waits, 100);
	cr_assert_str_eq(report_line(report, 2)->wait_reason, "scalar_read");
	NEAR(report_line(report, 2)->if_removed->estimated_saving_ns, 600 * MILLISECOND,
	     5 * MILLISECOND);
	NEAR(report_line(report, 3)->caused_idle_ns, 600 * MILLISECOND, MILLISECOND);
	cr_assert_str_eq(report_line(report, 3)->idle_causes[0]->name, "python");
	cr_assert_str_eq(report->verdict, "cpu-bound");
}

Test(analysis, without_any_wait_the_queue_still_bounds_the_host)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	for (int step = 0; step < 3000; step++) {
		timeline_launch(timeline, LINE(1), 1, MILLISECOND);
		timeline_sync(timeline, LINE(2), 1);
	}

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	const Gpusampd__WhatIf *what_if = report_line(report, 2)->if_removed;
	cr_assert_eq(what_if->moves_to->line, 1);
	/* The last launch waits for all but 1,022 kernels, less the 12 us that each step takes. */
	NEAR(what_if->moved_ns, (3000 - 1022) * 1003 * MICROSECOND - 3000 * 12 * MICROSECOND,
	     MILLISECOND);
	/* Kernels that were 16 us apart are then 3 us apart. */
	NEAR(what_if->estimated_saving_ns, 3000 * 13 * MICROSECOND, 100 * MICROSECOND);
}

Test(analysis, workers_that_are_always_behind_leave_nothing_to_save)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);
	uint32_t loader =
		timeline_call(timeline, LINE(3), "torch/utils/data/dataloader.py", "_get_data");

	for (int step = 0; step < 100; step++) {
		timeline_sleep(timeline, loader, HOST_LOCK, 10 * MILLISECOND);
		timeline_launch(timeline, LINE(1), 1, 5 * MILLISECOND);
		timeline_sync(timeline, LINE(2), 1);
	}

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_str_eq(report->verdict, "input-bound");
	cr_assert_lt(report_line(report, 2)->if_removed->estimated_saving_ns, 6 * MILLISECOND);
}

Test(analysis, a_blocking_stream_is_blamed_through_the_default_stream)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	timeline_launch(timeline, LINE(1), 2, 10 * MILLISECOND);
	timeline_launch(timeline, LINE(2), 3, 30 * MILLISECOND);
	timeline->ready_ns[1] = timeline->ready_ns[2];
	timeline_launch(timeline, LINE(3), 1, 10 * MILLISECOND);
	timeline_sync(timeline, LINE(4), 1);
	vec_foreach(event, &timeline->events)
		if (event->kind == EVENT_CALL && event->stream == 1)
			event->flags |= FLAG_DEFAULT_STREAM;

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	NEAR(report_line(report, 1)->caused_blocked_ns, 10 * MILLISECOND, 20 * MICROSECOND);
	cr_assert_eq(report_line(report, 2)->caused_blocked_ns, 0);
	cr_assert_eq(report_line(report, 3)->caused_blocked_ns, 10 * MILLISECOND);
}

Test(analysis, work_from_before_the_window_is_shown_as_such)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	timeline->ready_ns[1] = timeline->now_ns + 30 * MILLISECOND;
	timeline_launch(timeline, LINE(1), 1, 10 * MILLISECOND);
	timeline_sync(timeline, LINE(2), 1);

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_str_eq(report_line(report, 2)->waited_for[0]->kind, "before_recording");
	NEAR(report_line(report, 2)->waited_for[0]->blocked_ns, 30 * MILLISECOND, 20 * MICROSECOND);
	cr_assert_str_eq(report->verdict, "gpu-bound");
}

Test(analysis, a_wait_that_is_open_as_the_window_opens_is_clipped_and_is_no_cpu_time)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	timeline->ready_ns[1] = timeline->now_ns + 30 * MILLISECOND;
	timeline_sync(timeline, LINE(2), 1);
	timeline->events.items[0].start_ns += 10 * MILLISECOND;

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	NEAR(report_line(report, 2)->blocked_ns, 20 * MILLISECOND, 10 * MICROSECOND);
	cr_assert_eq(report_line(report, 2)->cpu_ns, 0);
}

Test(analysis, slow_steps_name_the_line_that_usual_ones_never_reach)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	for (int step = 1; step <= 101; step++) {
		timeline_launch(timeline, LINE(1), 1, 4 * MILLISECOND);
		timeline_backward(timeline, LINE(2), 3, 2 * MILLISECOND);
		timeline_read(timeline, LINE(3), 1, false);
		if (step % 10 == 0)
			timeline_sleep(
				timeline,
				timeline_call(timeline, LINE(4), "torch/serialization.py", "save"),
				HOST_IO, 50 * MILLISECOND);
	}

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_eq(report->steps->count, 100);
	NEAR(report->steps->median_ns, 10 * MILLISECOND, 100 * MICROSECOND);
	NEAR(report->steps->p95_ns, 60 * MILLISECOND, 100 * MICROSECOND);
	cr_assert_eq(report->steps->waits_per_step, 1);
	cr_assert_eq(report->steps->slow[0]->at->line, 4);
	cr_assert_eq(report->steps->slow[0]->count, 10);
	cr_assert_eq(report_line(report, 2)->launches, 303);
	cr_assert_str_eq(report_line(report, 2)->via, "Tensor.backward");
}

Test(analysis, training_steps_come_before_a_longer_validation_loop)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	for (int batch = 0; batch < 400; batch++) {
		timeline_launch(timeline, LINE(8), 1, 10 * MILLISECOND);
		timeline_read(timeline, LINE(9), 1, false);
	}
	for (int step = 0; step < 10; step++) {
		timeline_backward(timeline, LINE(2), 1, 30 * MILLISECOND);
		timeline_read(timeline, LINE(3), 1, false);
	}

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_eq(report->steps->anchor->line, 2);
	cr_assert_eq(report->steps->count, 9);
}

Test(analysis, an_inner_loop_is_the_step_if_it_waits_and_not_if_it_walks_layers)
{
	for (int waits = 0; waits < 2; waits++) {
		AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

		for (int outer = 0; outer < 10; outer++) {
			timeline_launch(timeline, LINE(1), 1, MICROSECOND);
			for (int inner = 0; inner < 24; inner++) {
				timeline_compute(timeline, LINE(2), MILLISECOND);
				timeline_launch(timeline,
						timeline_call(timeline, LINE(2), "a.py", "first"),
						1, MICROSECOND);
				timeline_launch(timeline,
						timeline_call(timeline, LINE(2), "a.py", "second"),
						1, MICROSECOND);
				if (waits)
					timeline_sync(
						timeline,
						timeline_call(timeline, LINE(2), "a.py", "third"),
						1);
			}
			timeline_sync(timeline, LINE(3), 1);
		}

		AUTO(report_free) Gpusampd__Report *report = finish(timeline);
		NEAR(report->steps->count, waits ? 239 : 9, 1);
	}
}

Test(analysis, a_program_with_no_loop_has_no_steps_and_says_so)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	for (uint32_t line = 1; line < 50; line++) {
		timeline_launch(timeline, LINE(line), 1, line * MILLISECOND);
		timeline_sync(timeline, LINE(line), 1);
	}

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_null(report->steps);
	cr_assert_not_null(report->no_steps_reason);
}

Test(analysis, what_the_level_cannot_know_is_absent)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);

	timeline->events.items[0].type = LEVEL_NO_INJECT;
	timeline_read(timeline, LINE(1), 1, false);

	AUTO(report_free) Gpusampd__Report *report = finish(timeline);
	cr_assert_eq(report_line(report, 1)->waits, 1);
	cr_assert_gt(report->blocked_by_kind->copy, 0);
	cr_assert_not(report->blocked_by_kind->has_queue_full);
	cr_assert_not(report_line(report, 1)->has_device_ns);
	cr_assert_null(report_line(report, 1)->if_removed);
	cr_assert_str_eq(report->verdict, "unknown");
}

struct counter {
	struct analysis_client client;
	size_t calls;
};

static void count_call(struct analysis_client *client, UNUSED const struct call *call)
{
	CONTAINER_OF(client, struct counter, client)->calls++;
}

static void drop_summary(UNUSED struct analysis_client *client,
			 UNUSED const Gpusampd__Summary *summary)
{
}

Test(analysis, calls_whose_work_never_comes_are_not_held_without_limit)
{
	AUTO(timeline_free) struct timeline *timeline = timeline_new(0);
	struct counter counter = {{.summary = drop_summary, .call = count_call}, 0};
	AUTO(analysis_free)
	struct analysis *analysis = analysis_new(timeline->catalog, NULL, &counter.client);

	sink_put(analysis_sink(analysis), &timeline->events.items[0]);
	for (uint32_t i = 1; i <= 500000; i++) {
		int64_t start_ns = TIMELINE_START_NS + i * MICROSECOND;

		sink_put(analysis_sink(analysis), &(struct event){.kind = EVENT_CALL,
								  .type = CALL_LAUNCH,
								  .start_ns = start_ns,
								  .end_ns = start_ns + 1,
								  .owner = timeline->main_thread,
								  .correlation = i,
								  .stream = 1});
	}
	cr_assert_geq(counter.calls, 300000);
}
