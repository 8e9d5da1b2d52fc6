// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/blame.h"

#include "daemon/analysis/devices.h"

/* A shorter stretch with nothing running is the latency of a launch or of the wait itself. */
#define LATENCY_LIMIT_NS (100 * MICROSECOND)

static int by_start(const void *a, const void *b)
{
	const struct work *x = a, *y = b;

	return COMPARE(x->start_ns, y->start_ns) ?: COMPARE(x->end_ns, y->end_ns);
}

static void collect_overlaps(struct blame *blame, const struct call *call,
			     const struct point *awaited)
{
	blame->overlaps.count = 0;
	for (const struct mark *mark = awaited->marks; mark < awaited->marks + awaited->mark_count;
	     mark++) {
		const struct stream *stream = mark->stream;

		for (size_t i = stream->head; i < stream->work.count; i++) {
			struct work work = stream->work.items[i];

			if (work.submission >= mark->submissions ||
			    work.start_ns >= call->blocked_until_ns)
				break;
			work.start_ns = MAX(work.start_ns, call->blocked_from_ns);
			work.end_ns = MIN(work.end_ns, call->blocked_until_ns);
			if (work.end_ns > work.start_ns)
				vec_push(&blame->overlaps, work);
		}
	}
	if (awaited->mark_count > 1)
		vec_sort(&blame->overlaps, by_start);
}

/*
 * Older traces do not say which event a stream waits for. A collective on another stream that runs
 * through the whole of a hole, and ends with it, is what it waited for. Gives its name, or 0.
 */
static uint32_t collective_behind(const struct scope *scope, const struct queues *queues,
				  int64_t from_ns, int64_t until_ns)
{
	vec_foreach(stream, &queues->streams) {
		for (size_t i = (*stream)->head; i < (*stream)->work.count; i++) {
			const struct work *work = &(*stream)->work.items[i];

			if (work->start_ns > from_ns + LATENCY_LIMIT_NS)
				break;
			if (work->end_ns <= until_ns &&
			    work->end_ns >= until_ns - LATENCY_LIMIT_NS &&
			    devices_is_communication(catalog_text(scope->catalog, work->name)))
				return work->name;
		}
	}
	return 0;
}

static void blame_hole(struct scope *scope, const struct queues *queues, const struct call *call,
		       int64_t from_ns, int64_t until_ns, int64_t unrecorded_until_ns)
{
	if (until_ns - from_ns <= LATENCY_LIMIT_NS)
		return;

	uint32_t kind = from_ns < unrecorded_until_ns ? GPUSAMPD__BLAME__KIND__BEFORE_RECORDING
						      : GPUSAMPD__BLAME__KIND__UNKNOWN;
	uint32_t collective = collective_behind(scope, queues, from_ns, until_ns);

	if (collective)
		kind = GPUSAMPD__BLAME__KIND__UNKNOWN;
	tally_row(scope->tally, blames, call->thread, call->stack, kind, 0, collective)
		->blocked_ns += until_ns - from_ns;
}

void blame_wait(struct blame *blame, struct scope *scope, const struct queues *queues,
		const struct call *call, const struct point *awaited, int64_t unrecorded_until_ns)
{
	int64_t covered_until_ns = call->blocked_from_ns, union_ns = 0, sum_ns = 0;

	collect_overlaps(blame, call, awaited);
	vec_foreach(work, &blame->overlaps) {
		blame_hole(scope, queues, call, covered_until_ns, work->start_ns,
			   unrecorded_until_ns);
		union_ns += MAX(0, work->end_ns - MAX(covered_until_ns, work->start_ns));
		sum_ns += work->end_ns - work->start_ns;
		covered_until_ns = MAX(covered_until_ns, work->end_ns);
	}

	/* Work that runs side by side shares the time, so that the shares never exceed the wait. */
	vec_foreach(work, &blame->overlaps) {
		int64_t share_ns = work->end_ns - work->start_ns;

		if (sum_ns > union_ns)
			share_ns = (__int128)share_ns * union_ns / sum_ns;
		tally_row(scope->tally, blames, call->thread, call->stack,
			  GPUSAMPD__BLAME__KIND__LAUNCHED, work->stack, work->name)
			->blocked_ns += share_ns;
	}

	int64_t rest_ns = call->blocked_until_ns - covered_until_ns;
	bool work_was_over = blame->overlaps.count && awaited->ready_ns <= call->blocked_until_ns;
	if (call->wait != WAIT_QUEUE_FULL && (work_was_over || rest_ns <= LATENCY_LIMIT_NS))
		tally_row(scope->tally, stacks, call->thread, call->stack)->round_trip_ns +=
			rest_ns;
	else
		blame_hole(scope, queues, call, covered_until_ns, call->blocked_until_ns,
			   unrecorded_until_ns);
}

void blame_free(struct blame *blame)
{
	vec_free(&blame->overlaps);
}
