/* SPDX-License-Identifier: Apache-2.0 */
/* Runs the stages of reading a trace, and says what is wrong with one or missing from it. */
#include "cli/trace/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>

#include "cli/trace/contents.h"
#include "daemon/base/clock.h"

#define MMAP_THRESHOLD_BYTES (128 << 10)
#define WINDOW_LIMIT_DAYS 2
#define DAY (86400 * SECOND)
#define TIME_LIMIT_NS (INT64_C(1) << 62)

static const char export_hint[] =
	"give a recording, or a file from torch.profiler's export_chrome_trace()";

bool trace_recognise(const unsigned char *bytes, size_t size_bytes)
{
	int first = json_first_character(bytes, size_bytes);

	return first == '{' || first == '[' || (!first && size_bytes);
}

static int explain_no_events(const struct input *input, const struct trace_contents *contents,
			     const struct json_outcome *outcome, struct error *err)
{
	const char *name = input_name(input);

	if (outcome->flaws) {
		error_say(err, -EBADMSG, "%s is not valid JSON at line %" PRIu64, name,
			  outcome->first_flaw_line);
	} else if (!outcome->complete) {
		error_say(err, -EBADMSG, "%s is cut short before its first event", name);
		return error_hint(err, -EBADMSG, "copy or export the trace again");
	} else if (contents->has_event_list) {
		error_say(err, -EBADMSG, "%s has no events of the PyTorch profiler", name);
	} else {
		error_say(err, -EBADMSG, "%s is JSON, but not a trace: it has no \"traceEvents\"",
			  name);
	}
	return error_hint(err, -EBADMSG, export_hint);
}

/* Also chooses a base that keeps every time positive, and far from overflowing. */
static int check_window(const struct input *input, struct trace_contents *contents,
			struct error *err)
{
	struct trace_interval window = contents->window;

	if (window.end_ns > window.start_ns + WINDOW_LIMIT_DAYS * DAY) {
		error_say(err, -ERANGE, "the events of %s lie more than %d days apart",
			  input_name(input), WINDOW_LIMIT_DAYS);
		return error_hint(err, -ERANGE, "its times are damaged; export the trace again");
	}
	if (window.start_ns + contents->base_ns > TIME_LIMIT_NS)
		contents->base_ns = 0;
	if (window.start_ns + contents->base_ns <= 0)
		contents->base_ns = SECOND - window.start_ns;
	return 0;
}

/* Defines the process, and each thread that did something. */
static uint32_t define_process(const struct input *input, struct trace_contents *contents,
			       struct catalog *catalog)
{
	AUTO_FREE size_t *events = xcalloc(contents->threads.count + 1, sizeof(*events));
	struct trace_thread *threads = contents->threads.items;
	size_t busiest = 0;

	vec_foreach(call, &contents->calls)
		events[call->thread]++;
	for (size_t i = 0; i < contents->threads.count; i++) {
		events[i] += threads[i].spans.count + threads[i].has_steps;
		if (events[i] > events[busiest])
			busiest = i;
	}

	struct process definition = {
		.pid = events[busiest] ? threads[busiest].pid : 0,
		.rank = contents->rank >= 0 && contents->rank <= INT32_MAX ? contents->rank : -1,
		.hostname = catalog_string(catalog, trace_text(contents, contents->hostname)),
		.program = catalog_string(catalog, basename(input_name(input))),
	};
	uint32_t process = catalog_process(catalog, definition);
	struct map tids = {0};
	int64_t spare_tid = -1;

	for (size_t i = 0; i < contents->threads.count; i++) {
		if (!events[i])
			continue;
		/* Rows under another PID may repeat a thread id. */
		while (map_get(&tids, (uint32_t)threads[i].tid))
			threads[i].tid = spare_tid--;
		*map_at(&tids, (uint32_t)threads[i].tid) = true;
		threads[i].id = catalog_thread(catalog, process, threads[i].tid,
					       trace_text(contents, threads[i].name));
	}
	map_free(&tids);
	return process;
}

static const char *shortfall_of(const struct trace_contents *contents)
{
	bool has_python = contents->has_call_stacks, has_operations = false;

	vec_foreach(thread, &contents->threads)
		has_python |= thread->has_python;
	vec_foreach(record, &contents->records)
		has_operations |= record->event.kind == EVENT_OPERATION;

	if (!has_operations && !contents->calls.count)
		return "the trace has no GPU activity; add ProfilerActivity.CUDA to the profiler's "
		       "activities";
	if (!has_python)
		return "the trace has no Python stacks, so operators stand in for lines; record it "
		       "with with_stack=True";
	if (contents->has_executing_lines)
		return "the trace has Python lines only where an operator runs; gpusampd attach "
		       "gives them everywhere";
	return "a trace gives the line where each function is defined; gpusampd attach gives the "
	       "executing line";
}

/* Returns 1 if there is something to warn of. */
static int explain_damage(const struct input *input, const struct json_outcome *outcome,
			  struct error *err)
{
	const char *name = input_name(input);

	if (outcome->trailing) {
		error_say(err, 1, "%s goes on after the end of its trace; the rest was ignored",
			  name);
		return error_hint(err, 1, "give each trace as a file of its own");
	}
	if (!outcome->complete && outcome->flaws) {
		error_say(err, 1, "%s is cut short or not valid JSON, first at line %" PRIu64, name,
			  outcome->first_flaw_line);
		return error_hint(err, 1, "events after that line may be missing");
	}
	if (!outcome->complete || input_was_cut(input)) {
		error_say(err, 1, "%s is cut short or damaged, so events may be missing", name);
		return error_hint(
			err, 1,
			"copy or export the trace again; its GPU activity comes last, and "
			"is the first to be lost");
	}
	if (outcome->flaws) {
		error_say(err, 1, "%s is not valid JSON in %zu place%s, the first at line %" PRIu64,
			  name, outcome->flaws, outcome->flaws == 1 ? "" : "s",
			  outcome->first_flaw_line);
		return error_hint(err, 1, "the rest was read; events that were lost are counted");
	}
	return 0;
}

int trace_read(struct input *input, struct catalog *catalog, struct sink *sink, struct error *err)
{
	/*
	 * Each stage grows large arrays and frees them. Left alone, glibc would raise its threshold
	 * at the first free, and then keep their holes in the heap, which adds to the peak.
	 */
	mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);

	AUTO(trace_contents_free) struct trace_contents *contents = trace_contents_new();
	struct json_outcome outcome;

	int rc = trace_parse(input, contents, &outcome, err);
	if (rc < 0)
		return rc;

	trace_settle_window(contents);
	if (contents->window.start_ns > contents->window.end_ns)
		return explain_no_events(input, contents, &outcome, err);
	rc = check_window(input, contents, err);
	if (rc < 0)
		return rc;
	if (!trace_match_calls(contents)) {
		error_say(err, -ENOTUNIQ, "%s merges the traces of several processes",
			  input_name(input));
		return error_hint(err, -ENOTUNIQ, "give the original files, one for each rank");
	}

	uint32_t process = define_process(input, contents, catalog);

	trace_build_stacks(contents, catalog);
	trace_send(contents, catalog, process, shortfall_of(contents), sink);
	return explain_damage(input, &outcome, err);
}
