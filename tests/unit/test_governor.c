// SPDX-License-Identifier: Apache-2.0
/* The governor, on a made-up job whose cost is known exactly. */
#include <criterion/criterion.h>

#include "daemon/session/governor.h"
#include "daemon/session/meter.h"

#define POLL_NS (20 * MILLISECOND)
#define LAUNCHES 10

enum {
	LAUNCH = 1,
	SYNC
};

/* Each step is a burst of launches and then a sync. */
struct job {
	int64_t step_ns;
	double hidden, counted; /* how much longer a traced step is, in CUPTI and outside it */
	bool probed;
	int stall_every; /* in steps */
	int64_t start_ns;
	bool irregular;	    /* after its warm-up, it idles for a time that varies widely */
	int64_t warm_up_ns; /* in which steps are ten times as long, and tracing is free */

	struct governor governor;
	int64_t lost_ns, counted_ns, traced_ns, elapsed_ns;
	VEC(int64_t) openings;
};

static void call(struct job *job, uint32_t function, int64_t start_ns, int64_t end_ns)
{
	struct governor *governor = &job->governor;
	struct event event = {.kind = EVENT_CALL,
			      .type = function == SYNC ? CALL_STREAM_SYNC : CALL_LAUNCH,
			      .name = function,
			      .stack = function,
			      .start_ns = start_ns,
			      .end_ns = end_ns};

	if (governor_is_open(governor) || function == governor->beat.function)
		governor_observe(governor, &event);
}

static int64_t take_step(struct job *job, int64_t now_ns)
{
	bool warms_up = now_ns < job->warm_up_ns;
	int64_t end_ns = now_ns + job->step_ns * (warms_up ? 10 : 1);

	if (governor_is_open(&job->governor) && !warms_up) {
		end_ns += job->step_ns * (job->hidden + job->counted);
		job->lost_ns += end_ns - now_ns - job->step_ns;
		job->counted_ns += job->step_ns * job->counted;
		job->traced_ns += end_ns - now_ns;
	}
	for (int i = 0; i < LAUNCHES; i++)
		call(job, LAUNCH, now_ns + i * MICROSECOND, now_ns + (i + 1) * MICROSECOND);
	call(job, SYNC, now_ns + LAUNCHES * MICROSECOND, end_ns);
	return end_ns;
}

/* Returns how much slower ten minutes of it were. */
static double run(struct job *job, double budget)
{
	int64_t now_ns = SECOND + job->start_ns, begun_ns = now_ns;
	struct governor_reading reading = {now_ns, now_ns, .open_ns = now_ns, .at_rest = true};

	governor_begin(&job->governor, budget, !job->probed, &reading);
	for (int step = 1; now_ns < begun_ns + 600 * SECOND; step++) {
		now_ns = take_step(job, now_ns);
		if (job->stall_every && step % job->stall_every == 0)
			now_ns += 10 * job->step_ns;
		if (job->irregular && now_ns > job->warm_up_ns && step % 500 == 0)
			now_ns += random() % 2 * 3 * SECOND;
		if (now_ns - reading.now_ns < POLL_NS)
			continue;

		bool was_open = governor_is_open(&job->governor);

		reading.now_ns = reading.unix_ns = now_ns;
		reading.counted_ns = job->counted_ns;
		if (governor_update(&job->governor, &reading) == GOVERNOR_OPEN && !was_open) {
			reading.open_ns = now_ns;
			vec_push(&job->openings, now_ns);
		}
	}
	job->elapsed_ns = now_ns - begun_ns;
	return (double)job->lost_ns / (job->elapsed_ns - job->lost_ns);
}

static double estimate_ns(const struct job *job)
{
	return job->counted_ns + governor_correction_ns(&job->governor);
}

static void end(struct job *job)
{
	governor_free(&job->governor);
	vec_free(&job->openings);
}

Test(governor, cheap_probes_stay_on)
{
	struct job job = {.step_ns = MILLISECOND, .counted = 0.01, .probed = true};

	run(&job, 0.02);
	cr_assert_eq(job.traced_ns, job.elapsed_ns);
	end(&job);
}

Test(governor, costly_probes_use_the_budget_and_no_more)
{
	for (int percent = 5; percent < 200; percent *= 3) {
		struct job job = {
			.step_ns = MILLISECOND, .counted = percent / 100.0, .probed = true};
		double slowdown = run(&job, 0.02);

		cr_assert_float_eq(slowdown, 0.02, 0.0005, "at %d%%", percent);
		end(&job);
	}
}

Test(governor, without_a_budget_it_stays_open)
{
	struct job job = {.step_ns = MILLISECOND, .hidden = 1};

	run(&job, 0);
	cr_assert_eq(job.traced_ns, job.elapsed_ns);
	cr_assert_not(governor_knows_cost(&job.governor));
	end(&job);
}

Test(governor, a_hidden_cost_is_found_and_held_to_the_budget)
{
	for (int64_t step_ns = 200 * MICROSECOND; step_ns < SECOND; step_ns *= 10) {
		for (int percent = 4; percent < 100; percent *= 4) {
			struct job job = {.step_ns = step_ns, .hidden = percent / 100.0};
			double slowdown = run(&job, 0.01);

			cr_assert(slowdown > 0.006 && slowdown < 0.011, "%g", slowdown);
			cr_assert(governor_knows_cost(&job.governor));
			cr_assert_float_eq(estimate_ns(&job) / job.lost_ns, 1, 0.15, "%g",
					   estimate_ns(&job) / job.lost_ns);
			end(&job);
		}
	}
}

Test(governor, free_tracing_is_interrupted_only_for_baselines)
{
	struct job job = {.step_ns = 30 * MILLISECOND};

	run(&job, 0.01);
	cr_assert_gt(job.traced_ns, job.elapsed_ns * 0.95);
	cr_assert_gt(job.openings.count, 10);
	cr_assert_eq(estimate_ns(&job), 0);
	end(&job);
}

Test(governor, a_job_that_gets_busy_is_measured_afresh)
{
	struct job job = {.step_ns = 2 * MILLISECOND, .hidden = 0.5, .warm_up_ns = 540 * SECOND};

	run(&job, 0.01);
	cr_assert_lt(job.lost_ns, 0.02 * 60 * SECOND);
	end(&job);
}

Test(governor, an_old_comparison_does_not_speak_for_a_job_that_has_lost_its_beat)
{
	struct job job = {.step_ns = 100 * MICROSECOND,
			  .hidden = 0.9,
			  .warm_up_ns = 60 * SECOND,
			  .irregular = true};

	cr_assert_lt(run(&job, 0.005), 0.007);
	end(&job);
}

Test(governor, the_jobs_own_stalls_are_no_cost)
{
	struct job job = {.step_ns = 10 * MILLISECOND, .stall_every = 97};

	run(&job, 0.01);
	cr_assert_gt(job.traced_ns, job.elapsed_ns * 0.8);
	cr_assert_lt(estimate_ns(&job), job.elapsed_ns * 0.001);
	end(&job);
}

Test(governor, ranks_that_began_apart_open_their_windows_together)
{
	struct job ranks[] = {
		{.step_ns = 2 * MILLISECOND, .hidden = 0.2},
		{.step_ns = 2 * MILLISECOND, .hidden = 0.21, .start_ns = 1234 * MILLISECOND},
	};
	size_t together = 0;

	run(&ranks[0], 0.01);
	run(&ranks[1], 0.01);
	vec_foreach(first, &ranks[0].openings)
		vec_foreach(second, &ranks[1].openings)
			together += llabs(*first - *second) < 2 * POLL_NS;
	cr_assert_gt(together, ranks[0].openings.count * 0.9);
	end(&ranks[0]);
	end(&ranks[1]);
}

Test(pace, a_burst_is_no_beat)
{
	struct pace pace = {0};
	struct beat beat;

	for (int i = 0; i < 100; i++)
		pace_observe(&pace,
			     &(struct event){.name = LAUNCH, .start_ns = i * 100 * MICROSECOND});
	cr_assert_not(pace_find_beat(&pace, 200 * MILLISECOND, &beat));
	cr_assert(pace_find_beat(&pace, 10 * MILLISECOND, &beat));
	cr_assert_float_eq(beat.interval_ns, 100 * MICROSECOND, 1);
	pace_free(&pace);
}

Test(meter, a_small_budget_lowers_the_sampling_rate)
{
	cr_assert_eq(meter_limit_rate(1000, 0), 1000);
	cr_assert_eq(meter_limit_rate(1000, 0.5), 1000);
	cr_assert_eq(meter_limit_rate(1000, 0.01), 125);
	cr_assert_eq(meter_limit_rate(1000, 0.001), 50);
	cr_assert_eq(meter_limit_rate(10, 0.001), 10);
}

Test(meter, ticks_on_many_cores_cost_the_job_what_those_on_one_do)
{
	struct meter one = {0}, many = {0};
	struct sampler_usage usage = {
		.ticks = 1000, .tick_period_ns = MILLISECOND, .tick_ns = 20 * MILLISECOND};

	meter_advance(&one, SECOND, &usage);
	usage.ticks *= 16;
	usage.tick_ns *= 16;
	meter_advance(&many, SECOND, &usage);
	cr_assert_eq(meter_cost_ns(&one), 20 * MILLISECOND + 1000 * METER_TICK_NS);
	cr_assert_float_eq((double)meter_cost_ns(&many) / meter_cost_ns(&one), 1, 0.01);
}
