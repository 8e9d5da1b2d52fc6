/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One recording of one job: the Python processes at or below some PIDs, each at the best level that
 * it allows. A session gives its sink every kind of live event, with coverage and horizons, and
 * puts source text into the catalog. It prints nothing, has no thread, and never waits for the job,
 * except while it injects the agent. One thread at a time.
 *
 *	session_start();
 *	while (session_poll(session) != SESSION_ENDED)
 *		wait for session_fd(), for SESSION_POLL_MS at most, and maybe session_stop();
 *	session_result();
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"

#define SESSION_POLL_MS 20

struct origin_rules;
struct session;
struct target;

struct session_options {
	const pid_t *pids; /* copied */
	size_t pid_count;
	struct catalog *catalog;
	struct sink *sink;		  /* gets no horizon until the window has opened */
	const struct origin_rules *rules; /* whose files are kept whole; may be NULL */
	int64_t delay_ns;
	int64_t duration_ns; /* of the window; 0 for no limit */
	double max_overhead; /* the slowdown that each process may suffer, such as 0.01; 0 for any
			      */
	bool no_inject;
	bool no_ebpf;
	/* The caller has just started these processes, so they need not be Python yet. */
	bool launched;
	/* They mark the window themselves, so it stays shut until session_open(). */
	bool marked;

	/* The rest is for the service, and may be zero. */
	const char
		*why_no_inject; /* a clause with the remedy, in place of "--no-inject was given" */
	uint32_t rate_hz;	/* as in sampler_options */
	uint32_t process;	/* the catalog's entry of the only process, if it has one by now */
	/* As in struct family. */
	bool (*permits)(void *context, const struct target *target, bool is_new);
	void *context;
};

enum session_state {
	SESSION_DELAYED,
	SESSION_STARTING, /* the window has yet to open */
	SESSION_RECORDING,
	SESSION_STOPPING, /* the window has closed, and its last records are on their way */
	SESSION_ENDED,
};

struct session_status {
	enum session_state state;
	/* The window, on CLOCK_MONOTONIC. Each is 0 until it is known. */
	int64_t start_ns, end_ns;
	uint32_t processes; /* how many are being recorded */
	enum level level;   /* the best that one of those has */
	bool job_exited;
	int64_t debt_ns; /* once it has ended: the most that a process lost beyond @max_overhead */
	/* How many Python processes could not be recorded, and why the first could not. */
	uint32_t refused;
	struct error refusal;
};

#define SESSION_OVERHEAD_SYNTAX "a percentage from 0.1% to 100%, or off"

/* Reads "1%", "0.5" or "off" as a value of @max_overhead. Returns 0 or -EINVAL. */
int session_parse_overhead(const char *text, double *ret_overhead);

/* Raises this process's limit on descriptors, and turns a failed write's signals into errors. */
void session_prepare_caller(void);

/*
 * Looks at the processes without touching them, and fails if one of the PIDs cannot be profiled.
 * Borrows the catalog, the sink and the rules.
 */
int session_start(const struct session_options *options, struct session **ret_session,
		  struct error *err);

/* Lets go of the job at once, in any state. */
void session_free(struct session *session);
DEFINE_AUTO(struct session, session_free)

/* Readable when session_poll() is due early, or -1. It can change with each session_poll(). */
int session_fd(const struct session *session);

/* Does what is due, and delivers events. */
enum session_state session_poll(struct session *session);

/* For a marked window: whether the PIDs are at their best level, so that it would miss nothing. */
bool session_is_ready(const struct session *session);

/* Opens a marked window at @at_ns, which is after the last session_poll(). */
void session_open(struct session *session, int64_t at_ns);

/* As session_stop(), but at @at_ns, which has passed, or as near to it as the stream allows. */
void session_stop_at(struct session *session, int64_t at_ns);

/* Closes the window now. Keep polling until the session has ended. */
void session_stop(struct session *session);

const struct session_status *session_status(const struct session *session);

/* Once it has ended: 0 if there was a window, and otherwise why nothing was recorded. */
int session_result(const struct session *session, struct error *err);
