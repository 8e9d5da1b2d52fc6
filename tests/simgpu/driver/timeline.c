/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Decides when each operation runs: after its stream's earlier work, after what the legacy default
 * stream orders it behind, and no sooner than it can be launched. Streams do not compete for the
 * device. Each has a bounded queue, and submitting to a full one blocks.
 */
#include <pthread.h>

#include "driver.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void driver_lock(void)
{
	pthread_mutex_lock(&lock);
}

void driver_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

struct point point_join(struct point a, struct point b, uint64_t now_ns)
{
	struct point first = a.end_ns < b.end_ns ? a : b;
	struct point last = a.end_ns < b.end_ns ? b : a;

	/* Nobody can wait any more for what has ended, so the log needs no edge to it. */
	if (first.end_ns <= now_ns || first.id == last.id)
		return last;
	return (struct point){last.end_ns, log_join(a.id, b.id, last.end_ns)};
}

struct point stream_frontier(CUstream stream, uint64_t now_ns)
{
	CUstream legacy = &stream->context->legacy;

	if (stream->flags & CU_STREAM_NON_BLOCKING)
		return stream->tail;
	if (stream != legacy)
		return point_join(stream->tail, legacy->tail, now_ns);

	struct point frontier = legacy->tail;
	for (CUstream other = legacy->next; other; other = other->next)
		if (!(other->flags & CU_STREAM_NON_BLOCKING))
			frontier = point_join(frontier, other->tail, now_ns);
	return frontier;
}

struct point context_tail(CUcontext context, uint64_t now_ns)
{
	struct point tail = {0};

	driver_lock();
	for (CUstream stream = &context->legacy; stream; stream = stream->next)
		tail = point_join(tail, stream->tail, now_ns);
	driver_unlock();
	return tail;
}

static struct point *oldest_in_queue(CUstream stream)
{
	size_t depth = (size_t)sim_settings()->queue_depth;

	if (!stream->queue)
		stream->queue = sim_alloc(depth * sizeof(*stream->queue));
	return &stream->queue[stream->submitted % depth];
}

void stream_wait_for_room(const struct sim_call *call, CUstream stream)
{
	for (;;) {
		struct point oldest = *oldest_in_queue(stream);
		uint64_t start_ns = sim_now_ns();
		if (oldest.end_ns <= start_ns)
			return;

		driver_unlock();
		call_blocks(call, BLOCKED_QUEUE_FULL, oldest, start_ns, oldest.end_ns);
		call_wait_until(oldest.end_ns, false);

		uint64_t end_ns = sim_now_ns();
		call_was_queued(call, start_ns, end_ns);

		const struct sim_tracer *watcher = tracer();
		if (watcher && sim_settings()->queue_full_record)
			watcher->overhead(call, CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL,
					  start_ns, end_ns);
		driver_lock();
	}
}

void stream_push(CUstream stream, struct point end)
{
	*oldest_in_queue(stream) = end;
	stream->submitted++;
	stream->tail = end;
}

struct point op_schedule(const struct sim_call *call, struct sim_op *op, CUstream stream,
			 struct point after, uint64_t gap_ns, uint64_t now_ns)
{
	op->device = stream->context->device;
	op->stream_id = stream->id;
	op->start_ns = max_u64(now_ns + LAUNCH_LATENCY_NS, after.end_ns + gap_ns);
	op->end_ns = op->start_ns + op->duration_ns;
	if (op->kind == SIM_KERNEL)
		contents_note_kernel();
	return (struct point){op->end_ns, log_op(op, call_id(call), now_ns, after.id)};
}

struct point submit(const struct sim_call *call, CUstream stream, struct sim_op *op)
{
	driver_lock();
	if (stream->capture) {
		capture_op(stream, op);
		driver_unlock();
		return (struct point){0};
	}

	stream_wait_for_room(call, stream);
	uint64_t now_ns = sim_now_ns();
	struct point end = op_schedule(call, op, stream, stream_frontier(stream, call->start_ns),
				       QUEUED_GAP_NS, now_ns);
	stream_push(stream, end);
	driver_unlock();

	sim_spin_until(now_ns + LAUNCH_CALL_NS);

	const struct sim_tracer *watcher = tracer();
	if (watcher)
		watcher->operation(call, op);
	return end;
}
