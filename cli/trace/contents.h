/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What is kept of a trace while it is read. A trace lists its events by category rather than by
 * time, so nothing can be sent before the file has ended. The stages, in their order: parse.c
 * fills this in through collect.c, calls.c ties device work to calls, stacks.c nests the spans, and
 * send.c sends the events. Times are nanoseconds as the file counts them, before its base is added.
 */
#pragma once

#include "cli/input.h"
#include "cli/trace/json_reader.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"

/* Spans, calls and device records together. So many take about 6 GB. */
#define TRACE_RECORD_LIMIT 100000000
#define TRACE_THREAD_LIMIT 65536
#define TRACE_DEVICE_LIMIT 4096

#define TRACE_ABSENT INT64_MIN
#define TRACE_NO_CALL UINT32_MAX

/* The numbers of an event that matter. */
enum trace_number {
	NUMBER_START_NS,
	NUMBER_DURATION_NS,
	NUMBER_PID,
	NUMBER_TID,
	NUMBER_CORRELATION,
	NUMBER_EXTERNAL_ID,
	NUMBER_PYTHON_ID,
	NUMBER_DEVICE,
	NUMBER_STREAM,
	NUMBER_BYTES,
	NUMBER_WAITED_STREAM,
	NUMBER_WAITED_RECORD,
	TRACE_NUMBERS
};

enum trace_text {
	TEXT_PHASE,
	TEXT_CATEGORY,
	TEXT_NAME,
	TEXT_PID, /* where it is not a number */
	TEXT_TID,
	TEXT_STREAM,
	TEXT_GIVEN_NAME,
	TEXT_CALL_STACK,
	TRACE_TEXTS
};

/* One element of "traceEvents". */
struct trace_entry {
	int64_t numbers[TRACE_NUMBERS]; /* or TRACE_ABSENT */
	uint32_t texts[TRACE_TEXTS];
};

/* A Python function, an operator or a labelled region. */
struct trace_span {
	int64_t start_ns, end_ns;
	uint32_t name, call_stack; /* texts */
	uint32_t id;		   /* grows in the order in which spans were entered */
	bool is_python;
};

/* From @start_ns on, a thread is at @stack. */
struct trace_change {
	int64_t start_ns;
	uint32_t stack;
};

struct trace_thread {
	int64_t tid, pid;
	uint32_t name; /* a text */
	uint32_t id;   /* in the catalog, or 0 if the thread has no events */
	bool has_steps, has_python;
	VEC(struct trace_span) spans;
	VEC(struct trace_change) changes;
};

struct trace_call {
	int64_t start_ns, end_ns;
	uint32_t name;	 /* a text */
	uint32_t thread; /* an index */
	uint32_t stream; /* the text of the handle, which ROCm gives */
	uint32_t correlation, alias, external_id;
	uint8_t type;
	bool is_driver;
};

/*
 * An operation, link, overhead or step. Until it is sent, @event has a text for its name, an index
 * for its thread and the device's index plus 1.
 */
struct trace_record {
	struct event event;
	uint32_t call; /* the index of the call that it follows, or TRACE_NO_CALL */
};

struct trace_interval {
	int64_t start_ns, end_ns;
};

struct trace_contents {
	/* Holds the texts. Most never reach the real catalog as they are. */
	struct catalog *texts;
	VEC(uint8_t) categories; /* by text, once it has been looked up */

	int64_t base_ns, rank;
	uint32_t hostname;
	VEC(uint32_t) device_names; /* by index */

	VEC(struct trace_thread) threads;
	struct map thread_indexes;
	VEC(struct trace_call) calls;
	VEC(struct trace_record) records;

	/* What the events cover, and apart from that what those at time 0 or earlier cover. */
	struct trace_interval window, early_window;
	bool has_event_list, has_call_stacks, has_executing_lines;
	size_t kept, invalid;
};

static inline const char *trace_text(const struct trace_contents *contents, uint32_t text)
{
	return catalog_text(contents->texts, text);
}

static inline bool trace_submits_work(enum call_type type)
{
	return type == CALL_LAUNCH || type == CALL_GRAPH_LAUNCH || type == CALL_COPY ||
	       type == CALL_MEMSET;
}

/* parse.c: reads the whole of @input into @contents. */
int trace_parse(struct input *input, struct trace_contents *contents,
		struct json_outcome *ret_outcome, struct error *err);

/* collect.c */
struct trace_contents *trace_contents_new(void);
void trace_contents_free(struct trace_contents *contents);
DEFINE_AUTO(struct trace_contents, trace_contents_free)

/* Keeps what is needed of @entry. Returns false beyond one of the limits above. */
bool trace_collect(struct trace_contents *contents, const struct trace_entry *entry);

/* Settles the window, and what a time of 0 means. Call it after the last entry. */
void trace_settle_window(struct trace_contents *contents);

/*
 * calls.c: leaves the outermost calls in order of time, and the records in order of their calls,
 * followed by those without one in order of time. Returns false if the calls come from several
 * processes whose ids collide.
 */
bool trace_match_calls(struct trace_contents *contents);

/* stacks.c: turns each thread's spans into changes, and marks the autograd threads. */
void trace_build_stacks(struct trace_contents *contents, struct catalog *catalog);

uint32_t trace_stack_at(const struct trace_thread *thread, int64_t time_ns);

/* send.c: sends it all as events of @process. @shortfall says what the trace cannot tell. */
void trace_send(const struct trace_contents *contents, struct catalog *catalog, uint32_t process,
		const char *shortfall, struct sink *sink);
