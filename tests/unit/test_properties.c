// SPDX-License-Identifier: Apache-2.0
/* What must hold for any timeline, tried on seeded random ones. */
#include <criterion/criterion.h>

#include "tests/unit/timeline.h"

#define SEEDS 25

static void check_threads(const Gpusampd__Report *report, unsigned int seed)
{
	cr_assert_gt(report->processes[0]->n_threads, 0);
	rows_foreach(thread, report->processes[0], threads)
		cr_assert_eq(thread->blocked_ns + thread->cuda_call_ns + thread->cpu_ns +
				     thread->off_cpu_ns + thread->host_ns + thread->lent_ns,
			     report->duration_ns, "seed %u, thread %s", seed, thread->name);
}

static void check_lines(const Gpusampd__Report *report, unsigned int seed)
{
	int64_t idle_ns = report->devices[0]->unexplained_ns;

	rows_foreach(line, report, lines) {
		int64_t blamed_ns = 0;

		rows_foreach(awaited, line, waited_for)
			blamed_ns += awaited->blocked_ns;
		cr_assert_leq(blamed_ns, line->blocked_ns, "seed %u, line %d", seed,
			      (int)line->line);
		idle_ns += line->caused_idle_ns;
	}
	cr_assert_eq(idle_ns, report->devices[0]->idle_ns, "seed %u", seed);
	cr_assert_eq(report->devices[0]->idle_ns + report->devices[0]->busy_ns,
		     report->duration_ns);
}

Test(properties, every_nanosecond_is_counted_once)
{
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		AUTO(timeline_free) struct timeline *timeline = timeline_random(seed);
		AUTO(report_free) Gpusampd__Report *report = timeline_report(timeline);
		int64_t wall_ns = 0;

		cr_assert_eq(report->blocked_ns, timeline->blocked_ns, "seed %u", seed);
		cr_assert_eq(report->waits, timeline->waits, "seed %u", seed);
		check_threads(report, seed);
		check_lines(report, seed);

		/* The autograd thread's time stands in for its caller's sleep. */
		rows_foreach(line, report, lines)
			wall_ns += line->blocked_ns + line->cuda_call_ns + line->cpu_ns +
				   line->off_cpu_ns;
		cr_assert_leq(wall_ns, report->duration_ns, "seed %u", seed);
		cr_assert_gt(wall_ns, report->duration_ns * 0.99, "seed %u", seed);
	}
}

/* The report clamps savings, so this looks at the replay's own sums. */
Test(properties, a_saving_is_never_negative_nor_more_than_the_waits)
{
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		AUTO(timeline_free) struct timeline *timeline = timeline_random(seed);
		AUTO(tally_free) struct tally *tally = tally_new();

		timeline_analyse(timeline, tally);
		cr_assert_gt(tally->sum.n_removals, 10);
		rows_foreach(removal, &tally->sum, removals) {
			cr_assert_geq(removal->saving_ns, 0, "seed %u", seed);
			cr_assert_leq(removal->saving_ns, removal->removed_ns, "seed %u", seed);
			cr_assert_leq(removal->saving_ns,
				      tally_row(tally, removals, timeline->process, 0)->saving_ns);
		}
	}
}

static void check_same(const Gpusampd__Report *a, const Gpusampd__Report *b, unsigned int seed)
{
	size_t size_bytes = gpusampd__report__get_packed_size(a);
	AUTO_FREE uint8_t *a_bytes = xcalloc(size_bytes, 1);
	AUTO_FREE uint8_t *b_bytes = xcalloc(size_bytes, 1);

	cr_assert_eq(gpusampd__report__get_packed_size(b), size_bytes, "seed %u", seed);
	gpusampd__report__pack(a, a_bytes);
	gpusampd__report__pack(b, b_bytes);
	cr_assert(memcmp(a_bytes, b_bytes, size_bytes) == 0, "seed %u", seed);
}

static void shuffle(struct event *events, size_t count, unsigned int *seed)
{
	for (size_t i = count; i > 1; i--) {
		size_t other = rand_r(seed) % i;
		struct event kept = events[i - 1];

		events[i - 1] = events[other];
		events[other] = kept;
	}
}

/* As a live source does it: host events by each horizon, and operations up to a second late. */
static void deliver_late(struct timeline *timeline)
{
	__typeof__(timeline->events) all = timeline->events;

	memset(&timeline->events, 0, sizeof(timeline->events));
	for (int64_t horizon_ns = TIMELINE_START_NS; all.count; horizon_ns += 70 * MILLISECOND) {
		size_t kept = 0;

		vec_foreach(event, &all) {
			int64_t delay_ns = event->kind == EVENT_OPERATION
						   ? event->correlation % 11 * SECOND / 10
						   : 0;

			if (event->start_ns + delay_ns < horizon_ns)
				vec_push(&timeline->events, *event);
			else
				all.items[kept++] = *event;
		}
		all.count = kept;
		vec_push(&timeline->events,
			 (struct event){.kind = EVENT_HORIZON, .start_ns = horizon_ns});
	}
	vec_free(&all);
}

Test(properties, the_order_of_arrival_changes_nothing)
{
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		AUTO(timeline_free) struct timeline *timeline = timeline_random(seed);
		AUTO(report_free) Gpusampd__Report *in_order = timeline_report(timeline);

		shuffle(timeline->events.items, timeline->events.count, &timeline->seed);
		AUTO(report_free) Gpusampd__Report *shuffled = timeline_report(timeline);
		check_same(in_order, shuffled, seed);

		deliver_late(timeline);
		AUTO(report_free) Gpusampd__Report *late = timeline_report(timeline);
		check_same(in_order, late, seed);
	}
}

static int64_t loss_count(const Gpusampd__Report *report, const char *kind)
{
	rows_foreach(loss, report, losses)
		if (!strcmp(loss->kind, kind))
			return loss->count;
	return 0;
}

Test(properties, damaged_records_are_counted_and_invent_no_time)
{
	for (unsigned int seed = 1; seed <= SEEDS; seed++) {
		AUTO(timeline_free) struct timeline *timeline = timeline_random(seed);
		AUTO(report_free) Gpusampd__Report *whole = timeline_report(timeline);
		int64_t dropped = 0, untimed = 0, skewed = 0, sound_ns = 0;

		vec_foreach(event, &timeline->events) {
			if (event->kind != EVENT_OPERATION)
				continue;

			int damage = rand_r(&timeline->seed) % 20;
			if (damage == 0) {
				*event = (struct event){.kind = EVENT_LOSS,
							.type = LOSS_CUPTI,
							.amount = 1,
							.start_ns = event->start_ns,
							.owner = event->owner};
				dropped++;
			} else if (damage == 1) {
				event->end_ns = untimed++ % 2 ? event->start_ns - 1 : 0;
				event->start_ns *= event->end_ns != 0;
			} else if (damage == 2 && event->type == OPERATION_KERNEL) {
				event->start_ns -= 200 * MILLISECOND;
				event->end_ns -= 200 * MILLISECOND;
				skewed++;
			}
			sound_ns += damage > 1 ? event->end_ns - event->start_ns : 0;
		}

		AUTO(report_free) Gpusampd__Report *report = timeline_report(timeline);
		cr_assert_eq(loss_count(report, "cupti"), dropped);
		cr_assert_eq(loss_count(report, "untimed"), untimed);
		cr_assert_eq(loss_count(report, "skewed"), skewed);
		cr_assert_eq(report->lost_records, dropped + untimed);
		cr_assert_geq(report->n_notes, 3);
		cr_assert_leq(report->blocked_ns, whole->blocked_ns);
		cr_assert_leq(report->devices[0]->busy_ns, sound_ns);
		cr_assert_gt(report->devices[0]->unexplained_ns, whole->devices[0]->unexplained_ns);
		check_threads(report, seed);
		check_lines(report, seed);
	}
}
