// SPDX-License-Identifier: Apache-2.0
#include "cli/export/perfetto.h"

#include "cli/export/labels.h"
#include "cli/export/tracks.h"
#include "daemon/analysis/border.h"
#include "daemon/report/report.h"

/* How many operations of one stream can be shown as running at once. */
#define LANE_LIMIT 256
#define STACK_FRAME_LIMIT 64
/* Tells the flow to a graph's first operation from the flow to its last. */
#define FIRST_OF_MANY (1ULL << 63)

/* What is written once and then referred to, by the id that it has here. */
enum known {
	KNOWN_PROCESS,
	KNOWN_CALL_TRACK,
	KNOWN_STATE_TRACK,
	KNOWN_STEP_TRACK,
	KNOWN_NAME,
	KNOWN_OPERATION,
	KNOWN_WAIT,
	KNOWN_STATE,
	KNOWN_LINE,
	KNOWN_STACK,
	KNOWN_KINDS
};

/* Perfetto drops slices that overlap on a track, so a stream has as many as it needs. */
struct lane {
	uint64_t track;
	int64_t end_ns;
};

struct device_stream {
	VEC(struct lane) lanes;
	uint64_t last_flow;
	int64_t last_end_ns;
};

struct perfetto {
	struct analysis_client client;
	const struct catalog *catalog;
	struct border *border;
	struct tracks tracks;
	struct map known[KNOWN_KINDS], words, device_numbers, stream_numbers;
	VEC(struct device_stream) streams;
	VEC(struct event) states; /* the open one of each thread */
	bool has_slices;
};

#define perfetto_of(client) CONTAINER_OF(client, struct perfetto, client)

/* @text is a constant, and is known by its address. */
static uint64_t word(struct perfetto *perfetto, enum text_use use, const char *text)
{
	uint64_t *id = map_at(&perfetto->words, (uintptr_t)text << 2 | use);

	return *id ?: (*id = tracks_intern(&perfetto->tracks, use, text));
}

static uint64_t intern_and_free(struct perfetto *perfetto, enum text_use use, char *text)
{
	uint64_t id = tracks_intern(&perfetto->tracks, use, text);

	free(text);
	return id;
}

/* The id of @key's text, which @make is evaluated for only the first time. */
#define INTERN(perfetto, kind, key, use, make)                                                     \
	({                                                                                         \
		uint64_t *id_ = map_at(&(perfetto)->known[kind], key);                             \
		*id_ ?: (*id_ = intern_and_free(perfetto, use, make));                             \
	})

static uint64_t process_track(struct perfetto *perfetto, uint32_t process)
{
	uint64_t *track = map_at(&perfetto->known[KNOWN_PROCESS], process);

	/* Not one of Perfetto's own process tracks: ranks on several hosts can share a pid. */
	if (!*track) {
		AUTO_FREE char *name = label_process(perfetto->catalog, process);

		*track = tracks_add(&perfetto->tracks, 0, name);
	}
	return *track;
}

static uint64_t thread_track(struct perfetto *perfetto, enum known kind, uint32_t thread)
{
	static const char *const holds[] = {[KNOWN_CALL_TRACK] = "CUDA calls",
					    [KNOWN_STATE_TRACK] = "host",
					    [KNOWN_STEP_TRACK] = "steps"};
	uint64_t *track = map_at(&perfetto->known[kind], thread);

	if (!*track) {
		uint32_t process = perfetto->catalog->threads.items[thread].process;
		AUTO_FREE char *label = label_thread(perfetto->catalog, thread);
		AUTO_FREE char *name = xasprintf("%s: %s", label, holds[kind]);

		*track = tracks_add(&perfetto->tracks, process_track(perfetto, process), name);
	}
	perfetto->has_slices = true;
	return *track;
}

static struct device_stream *stream_of(struct perfetto *perfetto, const struct event *operation)
{
	uint64_t *device =
		map_at(&perfetto->device_numbers, map_key(operation->owner, operation->device));

	*device = *device ?: map_count(&perfetto->device_numbers);

	uint64_t *number = map_at(&perfetto->stream_numbers, map_key(*device, operation->stream));
	*number = *number ?: map_count(&perfetto->stream_numbers);
	return vec_at(&perfetto->streams, *number);
}

static struct lane *free_lane(struct perfetto *perfetto, const struct event *operation)
{
	struct device_stream *stream = stream_of(perfetto, operation);

	vec_foreach(lane, &stream->lanes)
		if (lane->end_ns <= operation->start_ns)
			return lane;
	if (stream->lanes.count < LANE_LIMIT) {
		AUTO_FREE char *name =
			label_stream(perfetto->catalog, operation->device, operation->stream);
		uint64_t parent = process_track(perfetto, operation->owner);

		vec_push(&stream->lanes,
			 (struct lane){tracks_add(&perfetto->tracks, parent, name), 0});
	}
	return vec_last(&stream->lanes);
}

static char *describe_line(const struct catalog *catalog, uint32_t id)
{
	const struct frame *frame = &catalog->frames.items[id];
	const char *function = id ? catalog_text(catalog, frame->function) : "(no Python stack)";
	const char *source = catalog_source(catalog, frame->file, frame->line) ?: function;
	AUTO_FREE char *place =
		report_place_name(catalog_text(catalog, frame->file), frame->line, function);

	return frame->file ? xasprintf("%s  %s", place, source + strspn(source, " \t"))
			   : MOVE(place);
}

/* Innermost first. */
static char *describe_stack(const struct catalog *catalog, uint32_t stack, size_t frames_left)
{
	const struct frame *frame = catalog_top(catalog, stack);
	uint32_t parent = catalog->stacks.items[stack].parent;
	AUTO_FREE char *place =
		report_place_name(catalog_text(catalog, frame->file), frame->line, "");
	AUTO_FREE char *rest = !parent	     ? NULL
			       : frames_left ? describe_stack(catalog, parent, frames_left - 1)
					     : xstrdup("...");

	return xasprintf("%s %s%s%s", catalog_text(catalog, frame->function), place,
			 rest ? "\n" : "", rest ?: "");
}

static struct track_mark mark_at(struct perfetto *perfetto, const char *category, int64_t time_ns,
				 uint32_t stack)
{
	struct track_mark mark = {.time_ns = time_ns,
				  .category = word(perfetto, TEXT_CATEGORY, category)};
	uint32_t line = border_meaning(perfetto->border, stack).line;

	if (!stack)
		return mark;
	mark.notes[0].key = word(perfetto, TEXT_KEY, "line");
	mark.notes[0].text = INTERN(perfetto, KNOWN_LINE, line, TEXT_VALUE,
				    describe_line(perfetto->catalog, line));
	mark.notes[1].key = word(perfetto, TEXT_KEY, "stack");
	mark.notes[1].text = INTERN(perfetto, KNOWN_STACK, stack, TEXT_VALUE,
				    describe_stack(perfetto->catalog, stack, STACK_FRAME_LIMIT));
	return mark;
}

static uint64_t flow_of(uint32_t process, uint32_t correlation)
{
	return correlation ? map_key(process, correlation) : 0;
}

static void put_operation(struct perfetto *perfetto, const struct event *operation, uint32_t stack,
			  uint64_t flow)
{
	struct track_mark mark = mark_at(perfetto, "device", operation->start_ns, stack);
	struct lane *lane = free_lane(perfetto, operation);
	struct device_stream *stream = stream_of(perfetto, operation);

	mark.track = lane->track;
	mark.name = INTERN(perfetto, KNOWN_OPERATION, map_key(operation->name, operation->type),
			   TEXT_NAME,
			   label_operation(perfetto->catalog, operation->name, operation->type));
	mark.notes[2].key = word(perfetto, TEXT_KEY, "bytes");
	mark.notes[2].number = operation->amount;
	mark.flows[0] = flow;
	tracks_begin(&perfetto->tracks, &mark);
	tracks_end(&perfetto->tracks, lane->track, operation->end_ns);

	lane->end_ns = operation->end_ns;
	if (operation->end_ns >= stream->last_end_ns) {
		stream->last_end_ns = operation->end_ns;
		stream->last_flow = flow;
	}
	perfetto->has_slices = true;
}

/*
 * Perfetto drops a flow that ends before it begins, and a wait often begins before the work that
 * it is for. So flows end at a mark where the wait does.
 */
static void put_wait_end(struct perfetto *perfetto, const struct call *call, uint64_t track)
{
	struct track_mark mark = mark_at(perfetto, "flow", call->blocked_until_ns, 0);

	if (call->awaited_end_ns > call->blocked_from_ns &&
	    call->awaited_end_ns <= call->blocked_until_ns)
		mark.ended_flows[0] = flow_of(call->process, call->awaited_correlation);

	/* A copy waits for itself last, but the work that it queued behind is what tells. */
	if (call->wait == WAIT_COPY && call->operation_count) {
		const struct device_stream *stream = stream_of(perfetto, call->operations);

		if (stream->last_end_ns > call->blocked_from_ns &&
		    stream->last_end_ns <= call->blocked_until_ns)
			mark.ended_flows[1] = stream->last_flow;
	}
	mark.track = track;
	mark.name = word(perfetto, TEXT_NAME, "wait ends");
	if (mark.ended_flows[0] || mark.ended_flows[1])
		tracks_instant(&perfetto->tracks, &mark);
}

static char *name_line(const struct catalog *catalog, const char *what, uint32_t line)
{
	AUTO_FREE char *place = describe_line(catalog, line);

	return xasprintf("%s: %s", what, place);
}

static void put_wait(struct perfetto *perfetto, const struct call *call, uint64_t track)
{
	struct track_mark mark = mark_at(perfetto, "blocked", call->blocked_from_ns, call->stack);
	uint32_t line = border_meaning(perfetto->border, call->stack).line;

	mark.track = track;
	mark.name = INTERN(perfetto, KNOWN_WAIT, line, TEXT_NAME,
			   name_line(perfetto->catalog, "blocked", line));
	mark.notes[2].key = word(perfetto, TEXT_KEY, "kind");
	mark.notes[2].text = word(perfetto, TEXT_VALUE, label_wait(call->wait));
	tracks_begin(&perfetto->tracks, &mark);
	put_wait_end(perfetto, call, track);
	tracks_end(&perfetto->tracks, track, call->blocked_until_ns);
}

static void take_call(struct analysis_client *client, const struct call *call)
{
	struct perfetto *perfetto = perfetto_of(client);
	const struct event *event = call->event, *last = call->operations;
	struct track_mark mark = mark_at(perfetto, "call", event->start_ns, call->stack);
	uint64_t flow = call->operation_count ? flow_of(call->process, event->correlation) : 0;

	for (size_t i = 0; i < call->operation_count; i++)
		if (call->operations[i].end_ns >= last->end_ns)
			last = &call->operations[i];

	mark.track = thread_track(perfetto, KNOWN_CALL_TRACK, event->owner);
	mark.name = INTERN(
		perfetto, KNOWN_NAME, event->name, TEXT_NAME,
		xstrdup(event->name ? catalog_text(perfetto->catalog, event->name) : "CUDA call"));
	mark.flows[0] = flow;
	mark.flows[1] = flow && last != call->operations ? flow | FIRST_OF_MANY : 0;
	tracks_begin(&perfetto->tracks, &mark);
	if (call->wait != WAIT_NONE)
		put_wait(perfetto, call, mark.track);
	tracks_end(&perfetto->tracks, mark.track, event->end_ns);

	for (size_t i = 0; i < call->operation_count; i++)
		put_operation(perfetto, &call->operations[i], call->stack,
			      &call->operations[i] == last ? flow
			      : i == 0			   ? mark.flows[1]
							   : 0);
}

static struct track_mark host_mark(struct perfetto *perfetto, const char *category,
				   const struct event *event)
{
	struct track_mark mark = mark_at(perfetto, category, event->start_ns, event->stack);
	uint32_t line = border_meaning(perfetto->border, event->stack).line;

	mark.track = thread_track(perfetto, KNOWN_STATE_TRACK, event->owner);
	mark.name = INTERN(perfetto, KNOWN_STATE, map_key(line, event->type), TEXT_NAME,
			   name_line(perfetto->catalog, label_state(event->type), line));
	return mark;
}

static void end_state(struct perfetto *perfetto, struct event *state, int64_t end_ns)
{
	if (state->stack && state->type != HOST_CPU && state->type != HOST_EXITED &&
	    end_ns > state->start_ns) {
		struct track_mark mark = host_mark(perfetto, "host", state);

		tracks_begin(&perfetto->tracks, &mark);
		tracks_end(&perfetto->tracks, mark.track, end_ns);
	}
	*state = (struct event){0};
}

static void take_event(struct analysis_client *client, const struct event *event)
{
	struct perfetto *perfetto = perfetto_of(client);

	if (event->kind == EVENT_OPERATION) {
		put_operation(perfetto, event, 0, flow_of(event->owner, event->correlation));
	} else if (event->kind == EVENT_STATE) {
		end_state(perfetto, vec_at(&perfetto->states, event->owner), event->start_ns);
		perfetto->states.items[event->owner] = *event;
	} else if (event->kind == EVENT_SAMPLE && event->stack) {
		struct track_mark mark = host_mark(perfetto, "sample", event);

		tracks_instant(&perfetto->tracks, &mark);
	} else if (event->kind == EVENT_COVERAGE && event->type == LEVEL_NONE) {
		vec_foreach(state, &perfetto->states)
			if (perfetto->catalog->threads.items[state->owner].process == event->owner)
				end_state(perfetto, state, event->start_ns);
	}
}

static void take_step(struct analysis_client *client, const struct step *step)
{
	struct perfetto *perfetto = perfetto_of(client);

	border_adopt_loop(perfetto->border, step->loop_stack);

	struct track_mark mark = mark_at(perfetto, "step", step->start_ns, step->slow_stack);
	mark.track = thread_track(perfetto, KNOWN_STEP_TRACK, step->thread);
	mark.name = word(perfetto, TEXT_NAME, step->slow_stack ? "slow step" : "step");
	tracks_begin(&perfetto->tracks, &mark);
	tracks_end(&perfetto->tracks, mark.track, step->end_ns);
}

static void skip_summary(UNUSED struct analysis_client *client,
			 UNUSED const Gpusampd__Summary *summary)
{
}

struct perfetto *perfetto_new(FILE *out, const struct catalog *catalog,
			      const struct origin_rules *rules)
{
	struct perfetto *perfetto = xcalloc(1, sizeof(*perfetto));

	perfetto->client = (struct analysis_client){
		.summary = skip_summary, .call = take_call, .event = take_event, .step = take_step};
	perfetto->catalog = catalog;
	perfetto->border = border_new(catalog, rules);
	perfetto->tracks.out = out;
	return perfetto;
}

void perfetto_free(struct perfetto *perfetto)
{
	if (!perfetto)
		return;

	for (size_t i = 0; i < KNOWN_KINDS; i++)
		map_free(&perfetto->known[i]);
	map_free(&perfetto->words);
	map_free(&perfetto->device_numbers);
	map_free(&perfetto->stream_numbers);
	vec_foreach(stream, &perfetto->streams)
		vec_free(&stream->lanes);
	vec_free(&perfetto->streams);
	vec_free(&perfetto->states);
	tracks_free(&perfetto->tracks);
	border_free(perfetto->border);
	free(perfetto);
}

struct analysis_client *perfetto_client(struct perfetto *perfetto)
{
	return &perfetto->client;
}

bool perfetto_is_empty(const struct perfetto *perfetto)
{
	return !perfetto->has_slices;
}
