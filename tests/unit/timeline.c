// SPDX-License-Identifier: Apache-2.0
#include "tests/unit/timeline.h"

#include <criterion/criterion.h>

#define CALL_NS (5 * MICROSECOND)
#define LATENCY_NS (10 * MICROSECOND)
#define GAP_NS MICROSECOND

struct timeline *timeline_new(unsigned int seed)
{
	struct timeline *timeline = xcalloc(1, sizeof(*timeline));
	struct catalog *catalog = timeline->catalog = catalog_new();

	timeline->seed = seed;
	timeline->now_ns = TIMELINE_START_NS;
	timeline->process = catalog_process(catalog, (struct process){.pid = 7, .rank = -1});
	timeline->device = catalog_device(catalog, timeline->process, 0, NULL, "GPU");
	timeline->thread = timeline->main_thread =
		catalog_thread(catalog, timeline->process, 7, "python");
	timeline->autograd_thread = catalog_thread(catalog, timeline->process, 8, "pt_autograd_0");
	timeline_set_level(timeline, LEVEL_FULL);
	vec_push(&timeline->events, (struct event){.kind = EVENT_STATE,
						   .type = HOST_LOCK,
						   .start_ns = timeline->now_ns,
						   .owner = timeline->autograd_thread});
	vec_push(&timeline->events, (struct event){.kind = EVENT_STATE,
						   .type = HOST_CPU,
						   .start_ns = timeline->now_ns,
						   .owner = timeline->main_thread});
	return timeline;
}

void timeline_free(struct timeline *timeline)
{
	if (!timeline)
		return;

	catalog_free(timeline->catalog);
	vec_free(&timeline->events);
	free(timeline);
}

static uint32_t push_frame(struct catalog *catalog, uint32_t parent, const char *file,
			   const char *function, uint32_t line)
{
	struct frame frame = {catalog_string(catalog, file), catalog_string(catalog, function),
			      line, FRAME_PYTHON};

	return catalog_stack(catalog, parent, catalog_frame(catalog, frame));
}

uint32_t timeline_line(struct timeline *timeline, uint32_t line)
{
	return push_frame(timeline->catalog, 0, "/job/train.py", "main", line);
}

uint32_t timeline_call(struct timeline *timeline, uint32_t parent, const char *module,
		       const char *function)
{
	AUTO_FREE char *file = xasprintf("/venv/lib/python3.12/site-packages/%s", module);

	return push_frame(timeline->catalog, parent, file, function, 1);
}

static void set_state(struct timeline *timeline, uint32_t thread, enum host_state state,
		      uint32_t stack)
{
	vec_push(&timeline->events, (struct event){.kind = EVENT_STATE,
						   .type = state,
						   .start_ns = timeline->now_ns++,
						   .owner = thread,
						   .stack = stack});
}

void timeline_set_level(struct timeline *timeline, enum level level)
{
	vec_push(&timeline->events, (struct event){.kind = EVENT_COVERAGE,
						   .type = level,
						   .start_ns = timeline->now_ns,
						   .owner = timeline->process});
}

/* Samples come each millisecond, in calls too, since waits spin. */
void timeline_compute(struct timeline *timeline, uint32_t stack, int64_t ns)
{
	int64_t tick_ns = timeline->now_ns - timeline->now_ns % MILLISECOND + MILLISECOND;

	for (timeline->now_ns += ns; tick_ns < timeline->now_ns; tick_ns += MILLISECOND)
		vec_push(&timeline->events, (struct event){.kind = EVENT_SAMPLE,
							   .start_ns = tick_ns,
							   .owner = timeline->thread,
							   .stack = stack,
							   .amount = MILLISECOND});
}

void timeline_sleep(struct timeline *timeline, uint32_t stack, enum host_state state, int64_t ns)
{
	set_state(timeline, timeline->thread, state, stack);
	timeline->now_ns += ns;
	set_state(timeline, timeline->thread, HOST_CPU, 0);
}

static void call(struct timeline *timeline, struct event event, int64_t end_ns)
{
	event.kind = EVENT_CALL;
	event.start_ns = timeline->now_ns;
	event.end_ns = MAX(end_ns, timeline->now_ns + CALL_NS);
	event.owner = timeline->thread;
	event.correlation = ++timeline->correlation;
	vec_push(&timeline->events, event);
	timeline_compute(timeline, event.stack, event.end_ns - event.start_ns);
	timeline_compute(timeline, event.stack, MICROSECOND);
}

/* The work of the call that follows. */
static void enqueue(struct timeline *timeline, struct event operation, int64_t ns)
{
	int64_t *ready_ns = &timeline->ready_ns[operation.stream];

	operation.kind = EVENT_OPERATION;
	operation.start_ns = MAX(timeline->now_ns + LATENCY_NS, *ready_ns + GAP_NS);
	operation.end_ns = *ready_ns = operation.start_ns + ns;
	operation.owner = timeline->process;
	operation.device = timeline->device;
	operation.correlation = timeline->correlation + 1;
	vec_push(&timeline->events, operation);
}

void timeline_launch(struct timeline *timeline, uint32_t stack, uint32_t stream, int64_t kernel_ns)
{
	enqueue(timeline,
		(struct event){.stream = stream,
			       .name = catalog_string(timeline->catalog, "kernel")},
		kernel_ns);
	call(timeline, (struct event){.type = CALL_LAUNCH, .stack = stack, .stream = stream}, 0);
}

static void wait_in(struct timeline *timeline, struct event event)
{
	int64_t start_ns = timeline->now_ns;

	call(timeline, event, timeline->ready_ns[event.stream] + CALL_NS);
	timeline->blocked_ns += timeline->now_ns - MICROSECOND - start_ns;
}

void timeline_sync(struct timeline *timeline, uint32_t stack, uint32_t stream)
{
	wait_in(timeline,
		(struct event){.type = CALL_STREAM_SYNC, .stack = stack, .stream = stream});
	timeline->waits++;
}

void timeline_read(struct timeline *timeline, uint32_t stack, uint32_t stream, bool is_pageable)
{
	struct event copy = {.type = CALL_COPY,
			     .flags = FLAG_DOWNLOAD,
			     .stack = stack,
			     .stream = stream,
			     .amount = 4};

	enqueue(timeline,
		(struct event){.type = OPERATION_DOWNLOAD,
			       .flags = is_pageable ? FLAG_PAGEABLE : 0,
			       .stream = stream,
			       .amount = 4},
		2 * MICROSECOND);
	if (is_pageable)
		wait_in(timeline, copy);
	else
		call(timeline, copy, 0);
	timeline_sync(timeline, stack, stream);
}

void timeline_chain(struct timeline *timeline, uint32_t stack, uint32_t from_stream,
		    uint32_t to_stream)
{
	call(timeline,
	     (struct event){.type = CALL_EVENT_RECORD,
			    .stack = stack,
			    .stream = from_stream,
			    .cuda_event = 1},
	     0);
	call(timeline,
	     (struct event){.type = CALL_STREAM_WAIT_EVENT,
			    .stack = stack,
			    .stream = to_stream,
			    .cuda_event = 1},
	     0);
	timeline->ready_ns[to_stream] =
		MAX(timeline->ready_ns[to_stream], timeline->ready_ns[from_stream]);
}

void timeline_backward(struct timeline *timeline, uint32_t stack, size_t count, int64_t kernel_ns)
{
	set_state(timeline, timeline->main_thread, HOST_LOCK,
		  timeline_call(timeline, stack, "torch/_tensor.py", "Tensor.backward"));
	timeline->thread = timeline->autograd_thread;
	set_state(timeline, timeline->thread, HOST_CPU, 0);
	for (size_t i = 0; i < count; i++) {
		timeline_compute(timeline, 0, 30 * MICROSECOND);
		timeline_launch(timeline, 0, 1, kernel_ns);
	}
	set_state(timeline, timeline->thread, HOST_LOCK, 0);
	timeline->thread = timeline->main_thread;
	set_state(timeline, timeline->thread, HOST_CPU, 0);
}

static int64_t pick(struct timeline *timeline, int64_t count)
{
	return rand_r(&timeline->seed) % count;
}

static void act_at_random(struct timeline *timeline)
{
	uint32_t stack = timeline_line(timeline, 1 + pick(timeline, 40));
	uint32_t stream = 1 + pick(timeline, TIMELINE_STREAMS - 1);
	int64_t ns =
		(1 + pick(timeline, 30)) * (pick(timeline, 3) ? MICROSECOND : 200 * MICROSECOND);

	switch (pick(timeline, 12)) {
	case 0:
		timeline_sync(timeline, stack, stream);
		break;
	case 1:
		timeline_read(timeline, stack, stream, pick(timeline, 2));
		break;
	case 2:
		timeline_chain(timeline, stack, stream, 1 + pick(timeline, TIMELINE_STREAMS - 1));
		break;
	case 3:
		timeline_sleep(timeline, stack, HOST_GIL + pick(timeline, 5), ns);
		break;
	case 4:
		timeline_backward(timeline, stack, 1 + pick(timeline, 5), ns);
		break;
	case 5:
	case 6:
		timeline_compute(timeline, stack, ns);
		break;
	default:
		timeline_launch(timeline, stack, stream, ns);
	}
}

struct timeline *timeline_random(unsigned int seed)
{
	struct timeline *timeline = timeline_new(seed);

	while (timeline->now_ns < TIMELINE_START_NS + 2500 * MILLISECOND)
		act_at_random(timeline);

	timeline_launch(timeline, timeline_line(timeline, 1), 1, 40 * MILLISECOND);
	timeline_sync(timeline, timeline_line(timeline, 2), 1);
	timeline->now_ns -= 20 * MILLISECOND + MICROSECOND;
	timeline->blocked_ns -= 20 * MILLISECOND;
	timeline_set_level(timeline, LEVEL_NONE);
	return timeline;
}

void timeline_analyse(struct timeline *timeline, struct tally *tally)
{
	struct analysis_adder adder = analysis_adder(tally);
	AUTO(analysis_free)
	struct analysis *analysis = analysis_new(timeline->catalog, NULL, &adder.client);

	vec_foreach(event, &timeline->events)
		sink_put(analysis_sink(analysis), event);
	analysis_finish(analysis);
}

Gpusampd__Report *timeline_report(struct timeline *timeline)
{
	AUTO(tally_free) struct tally *tally = tally_new();

	timeline_analyse(timeline, tally);
	return report_new(timeline->catalog, tally, &(struct report_options){.with_tree = true});
}

const Gpusampd__Line *report_line(const Gpusampd__Report *report, int64_t line)
{
	rows_foreach(row, report, lines)
		if (row->line == line && !strcmp(row->file, "/job/train.py"))
			return row;
	cr_assert_fail("line %d has no row", (int)line);
	abort();
}
