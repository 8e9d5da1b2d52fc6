// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/devices.h"

/* Work starts within this time of being submitted to an idle device, or of the work before it. */
#define START_LATENCY_NS (100 * MICROSECOND)
#define PENDING_LIMIT (1 << 19)

/* The unions that are measured. */
enum layer {
	LAYER_ANY,
	LAYER_COMPUTE,
	LAYER_COMMUNICATION,
	LAYER_KERNELS,
	LAYERS
};

struct pending {
	int64_t start_ns, end_ns;
	int64_t submit_ns; /* 0 if it has no launch record */
	uint32_t device, timeline;
	uint32_t thread, stack, name;
	uint8_t type;
};

struct sweep {
	bool is_known;
	bool has_run; /* since recording last began */
	int64_t cursor_ns;
	int64_t until_ns[LAYERS];
	int64_t total_ns[LAYERS];
	int64_t covered_ns, unexplained_ns, unrecorded_ns;
	int64_t explained_until_ns;
	uint32_t last_timeline;
	int64_t missing_since_ns; /* when work was submitted whose record never came, or 0 */
	VEC(struct pending) running;
};

struct devices {
	struct scope *scope;
	struct activity *activity;
	VEC(struct sweep) sweeps;
	VEC(struct pending) heap; /* by start */
	VEC(uint8_t) name_layers; /* by string: 0 until it is examined */
	bool covered;
	int64_t covered_since_ns, covered_before_ns;
	int64_t summary_start_ns;
};

struct devices *devices_new(struct scope *scope, struct activity *activity)
{
	struct devices *devices = xcalloc(1, sizeof(*devices));

	devices->scope = scope;
	devices->activity = activity;
	return devices;
}

void devices_free(struct devices *devices)
{
	if (!devices)
		return;

	vec_foreach(sweep, &devices->sweeps)
		vec_free(&sweep->running);
	vec_free(&devices->sweeps);
	vec_free(&devices->heap);
	vec_free(&devices->name_layers);
	free(devices);
}

static void heap_push(struct devices *devices, const struct pending *pending)
{
	size_t at = devices->heap.count;

	vec_push(&devices->heap, *pending);
	struct pending *heap = devices->heap.items;
	for (; at && heap[(at - 1) / 2].start_ns > pending->start_ns; at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = *pending;
}

static struct pending heap_pop(struct devices *devices)
{
	struct pending *heap = devices->heap.items;
	struct pending first = heap[0], last = heap[--devices->heap.count];
	size_t at = 0;

	for (size_t child = 1; child < devices->heap.count; at = child, child = 2 * at + 1) {
		child += child + 1 < devices->heap.count &&
			 heap[child + 1].start_ns < heap[child].start_ns;
		if (heap[child].start_ns >= last.start_ns)
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

/* A device that is first used late has been idle since recording began. */
static struct sweep *sweep_of(struct devices *devices, uint32_t device, int64_t now_ns)
{
	struct sweep *sweep = vec_at(&devices->sweeps, device);
	if (sweep->is_known)
		return sweep;

	int64_t from_ns =
		MIN(now_ns, MAX(devices->covered_since_ns, devices->summary_start_ns - SECOND));
	int64_t earlier_ns = devices->covered_before_ns + from_ns - devices->covered_since_ns;

	sweep->is_known = true;
	sweep->cursor_ns = sweep->explained_until_ns = from_ns;
	sweep->covered_ns = earlier_ns;
	if (earlier_ns > 0)
		tally_row(devices->scope->tally, idles, device, 0, 0,
			  GPUSAMPD__IDLE_TIME__CAUSE__START_UP)
			->idle_ns += earlier_ns;
	return sweep;
}

static void measure(struct devices *devices, struct sweep *sweep, int64_t now_ns)
{
	if (now_ns <= sweep->cursor_ns)
		return;

	if (devices->covered) {
		for (size_t layer = 0; layer < LAYERS; layer++)
			sweep->total_ns[layer] +=
				MAX(0, MIN(now_ns, sweep->until_ns[layer]) - sweep->cursor_ns);
		sweep->covered_ns += now_ns - sweep->cursor_ns;
	}
	sweep->cursor_ns = now_ns;
}

/* Explains the gap up to @until_ns, which @ender ends if it is not NULL. */
static void explain_gap(struct devices *devices, uint32_t device, int64_t until_ns,
			const struct pending *ender)
{
	struct sweep *sweep = &devices->sweeps.items[device];
	int64_t from_ns = MAX(sweep->explained_until_ns, sweep->until_ns[LAYER_ANY]);
	if (!devices->covered || from_ns >= until_ns)
		return;

	uint32_t timeline = ender ? ender->timeline : sweep->last_timeline;
	int64_t submit_ns = !timeline ? from_ns : ender ? ender->submit_ns : until_ns;
	if (sweep->missing_since_ns)
		submit_ns = MIN(submit_ns, sweep->missing_since_ns);
	submit_ns = MIN(MAX(submit_ns, from_ns), until_ns);
	sweep->explained_until_ns = until_ns;

	if (timeline && ender && ender->start_ns - submit_ns <= START_LATENCY_NS) {
		Gpusampd__IdleTime *row =
			tally_row(devices->scope->tally, idles, device, timeline, ender->stack,
				  GPUSAMPD__IDLE_TIME__CAUSE__LAUNCH_OVERHEAD);

		row->idle_ns += until_ns - submit_ns;
		row->last_ns = until_ns;
	} else if (timeline && ender && !sweep->has_run && !sweep->missing_since_ns) {
		/* The first work of a recording waited behind work from before it. */
		sweep->unrecorded_ns += until_ns - from_ns;
		sweep->unexplained_ns += until_ns - from_ns;
		return;
	} else {
		sweep->unexplained_ns += until_ns - submit_ns;
	}
	sweep->unexplained_ns +=
		activity_explain(devices->activity, device, timeline, from_ns, submit_ns);
}

static void add_device_time(struct devices *devices, const struct pending *work, int64_t ns)
{
	tally_row(devices->scope->tally, kernels, work->thread, work->stack, work->name, work->type)
		->device_ns += ns;
}

bool devices_is_communication(const char *kernel)
{
	const char *nccl = strstr(kernel, "nccl");

	/* "ncclDevKernel_AllReduce", or the same after "void " or a mangling prefix. */
	return nccl && nccl - kernel <= 6;
}

static enum layer layer_of(struct devices *devices, const struct pending *work)
{
	if (work->type != OPERATION_KERNEL)
		return LAYER_ANY;

	uint8_t *layer = vec_at(&devices->name_layers, work->name);
	if (!*layer) {
		const char *name = catalog_text(devices->scope->catalog, work->name);

		*layer = devices_is_communication(name) ? LAYER_COMMUNICATION : LAYER_COMPUTE;
	}
	return *layer;
}

static void forget_ended(struct sweep *sweep, int64_t now_ns)
{
	size_t kept = 0;

	vec_foreach(work, &sweep->running)
		if (work->end_ns > now_ns)
			sweep->running.items[kept++] = *work;
	sweep->running.count = kept;
}

static void start_work(struct devices *devices, struct pending work)
{
	struct sweep *sweep = &devices->sweeps.items[work.device];
	enum layer layer = layer_of(devices, &work);

	work.start_ns = MAX(work.start_ns, sweep->cursor_ns);
	if (work.end_ns < work.start_ns)
		return;

	measure(devices, sweep, work.start_ns);
	explain_gap(devices, work.device, work.start_ns, &work);
	sweep->has_run = true;
	if (work.submit_ns > sweep->missing_since_ns)
		sweep->missing_since_ns = 0;

	sweep->until_ns[LAYER_ANY] = MAX(sweep->until_ns[LAYER_ANY], work.end_ns);
	if (layer != LAYER_ANY) {
		sweep->until_ns[layer] = MAX(sweep->until_ns[layer], work.end_ns);
		sweep->until_ns[LAYER_KERNELS] = MAX(sweep->until_ns[LAYER_KERNELS], work.end_ns);
	}

	if (devices->covered)
		add_device_time(devices, &work, work.end_ns - work.start_ns);
	if (sweep->running.count == sweep->running.capacity)
		forget_ended(sweep, work.start_ns);
	vec_push(&sweep->running, work);
}

void devices_advance(struct devices *devices, int64_t now_ns)
{
	while (devices->heap.count &&
	       (devices->heap.items->start_ns < now_ns || devices->heap.count > PENDING_LIMIT))
		start_work(devices, heap_pop(devices));
}

static void take(struct devices *devices, const struct event *operation, struct pending work,
		 int64_t now_ns)
{
	struct sweep *sweep = sweep_of(devices, operation->device, now_ns);
	Gpusampd__KernelTime *row = tally_row(devices->scope->tally, kernels, work.thread,
					      work.stack, operation->name, operation->type);

	row->launches++;
	row->bytes += operation->amount;
	row->pageable_bytes += operation->flags & FLAG_PAGEABLE ? operation->amount : 0;

	work.start_ns = operation->start_ns;
	work.end_ns = operation->end_ns;
	work.device = operation->device;
	work.name = operation->name;
	work.type = operation->type;
	sweep->last_timeline = work.timeline ?: sweep->last_timeline;
	heap_push(devices, &work);
}

void devices_take_call(struct devices *devices, const struct call *call, uint32_t timeline)
{
	const struct event *event = call->event;
	struct pending work = {.timeline = timeline, .thread = call->thread, .stack = call->stack};

	for (size_t i = 0; i < call->operation_count; i++) {
		work.submit_ns = MIN(event->end_ns, call->operations[i].start_ns);
		take(devices, &call->operations[i], work, event->start_ns);
	}
	if (call->operation_count || !call_submits_work(event))
		return;

	/* The device will seem idle while that work runs. */
	tally_row(devices->scope->tally, kernels, call->thread, call->stack)->launches++;
	vec_foreach(sweep, &devices->sweeps)
		if (sweep->last_timeline == timeline && !sweep->missing_since_ns)
			sweep->missing_since_ns = event->end_ns;
}

void devices_take_operation(struct devices *devices, const struct event *operation)
{
	take(devices, operation, (struct pending){0}, operation->start_ns);
}

/* Running work was counted whole. Takes back (-1) or adds again (1) its time after @now_ns. */
static void count_overhang(struct devices *devices, int64_t now_ns, int sign)
{
	vec_foreach(sweep, &devices->sweeps) {
		forget_ended(sweep, now_ns);
		vec_foreach(work, &sweep->running)
			add_device_time(devices, work, sign * (work->end_ns - now_ns));
	}
}

static void sweep_all(struct devices *devices, int64_t now_ns, int64_t settle_before_ns)
{
	devices_advance(devices, now_ns);
	for (uint32_t device = 0; device < devices->sweeps.count; device++) {
		struct sweep *sweep = &devices->sweeps.items[device];
		const struct pending *next = NULL;

		if (!sweep->is_known)
			continue;
		measure(devices, sweep, now_ns);
		if (MAX(sweep->explained_until_ns, sweep->until_ns[LAYER_ANY]) >= settle_before_ns)
			continue;

		vec_foreach(work, &devices->heap)
			if (work->device == device && (!next || work->start_ns < next->start_ns))
				next = work;
		explain_gap(devices, device, now_ns, next);
	}
}

void devices_set_covered(struct devices *devices, bool covered, int64_t now_ns)
{
	if (covered == devices->covered)
		return;

	sweep_all(devices, now_ns, now_ns);
	count_overhang(devices, now_ns, covered ? 1 : -1);
	vec_foreach(sweep, &devices->sweeps) {
		sweep->explained_until_ns = now_ns;
		sweep->missing_since_ns = 0;
		sweep->has_run = false;
	}
	if (!covered)
		devices->covered_before_ns += now_ns - devices->covered_since_ns;
	devices->covered_since_ns = now_ns;
	devices->covered = covered;
}

void devices_begin_summary(struct devices *devices, int64_t now_ns)
{
	devices->summary_start_ns = now_ns;
	if (devices->covered)
		count_overhang(devices, now_ns, 1);
}

void devices_summarise(struct devices *devices, int64_t now_ns, int64_t settle_before_ns)
{
	sweep_all(devices, now_ns, settle_before_ns);
	if (devices->covered)
		count_overhang(devices, now_ns, -1);

	for (uint32_t device = 0; device < devices->sweeps.count; device++) {
		struct sweep *sweep = &devices->sweeps.items[device];
		if (!sweep->covered_ns && !sweep->unexplained_ns)
			continue;

		Gpusampd__DeviceTime *row = tally_row(devices->scope->tally, devices, device);
		row->covered_ns = sweep->covered_ns;
		row->busy_ns = sweep->total_ns[LAYER_ANY];
		row->compute_ns = sweep->total_ns[LAYER_COMPUTE];
		row->communication_ns = sweep->total_ns[LAYER_COMMUNICATION];
		row->exposed_communication_ns = sweep->total_ns[LAYER_KERNELS] - row->compute_ns;
		row->unexplained_ns = sweep->unexplained_ns;
		row->unrecorded_ns = sweep->unrecorded_ns;
		memset(sweep->total_ns, 0, sizeof(sweep->total_ns));
		sweep->covered_ns = sweep->unexplained_ns = sweep->unrecorded_ns = 0;
	}
}
