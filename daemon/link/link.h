/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The daemon's side of the agent: gets it into one process, tells it what to do, and turns its ring
 * into events. Only link_open() can take long (an injection). Nothing else waits for the job, so
 * one loop can serve many links: call link_drain() every 10 to 50 ms. One thread at a time.
 *
 *	link_open(); link_request(LINK_TRACE);
 *	while (recording) link_drain();
 *	link_request(LINK_RELEASE);
 *	while (!link_settled()) link_drain();
 *	link_close();
 *
 * A link delivers EVENT_CALL, EVENT_OPERATION, EVENT_LINK, EVENT_OVERHEAD and EVENT_LOSS, and
 * EVENT_SAMPLE if asked to. EVENT_COVERAGE and EVENT_HORIZON are its owner's to make.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"

enum link_mode {
	LINK_RELEASE, /* no tracing, and CUPTI is given up: the job runs at full speed */
	LINK_PAUSE,   /* no tracing, but CUPTI is kept, so that the next window opens cheaply */
	LINK_TRACE,
};

enum link_state {
	LINK_IDLE,	       /* not tracing: not asked to, or the agent has yet to answer */
	LINK_WAITING_FOR_CUDA, /* tracing begins when the job initialises CUDA */
	LINK_ACTIVE,
	LINK_STOPPING, /* calls are no longer traced; queued work is still being delivered */
	LINK_TAKEN,    /* another profiler has CUPTI, or took it: step down a level */
	LINK_FAILED,   /* tracing cannot work in this process: step down a level */
	LINK_EXITED,   /* the process ended or ran exec, and all that it left was delivered */
};

struct link_status {
	enum link_state state;
	/* When it began. Calls are covered from that of LINK_ACTIVE to that of the next state. */
	int64_t since_ns;
	/* The start of the first call since tracing last became active, or 0 if none was seen. */
	int64_t first_call_ns;
	/* While waiting, taken or failed: why, and what would mend it, for a report's level. */
	char reason[256];
};

struct link_options {
	pid_t pid;
	struct catalog *catalog;
	uint32_t process; /* in @catalog */
	struct sink *sink;
	struct sink *beats; /* for what link_listen() asks for; may be NULL */
	/* Whether ptrace may be used, if the process has no agent yet. */
	bool may_inject;
	/* Optional. Called from link_drain() for every change of state, in order. */
	void (*changed)(void *context, const struct link_status *status);
	void *context;
};

struct link;

/* Whether @pid has an agent that this user may wake, so that link_open() needs no ptrace. */
bool link_agent_present(pid_t pid);

/*
 * Takes over the agent in a process, injecting one if need be. It starts in LINK_IDLE. Returns
 * -EBUSY if another gpusampd has the agent, -ENOENT if there is none and none may be injected (a
 * child of launch.h has one within moments of its exec), or the injector's error.
 */
int link_open(const struct link_options *options, struct link **ret_link, struct error *err);

/* Lets go at once. The agent gives up CUPTI by itself, as it does when the daemon dies. */
void link_close(struct link *link);
DEFINE_AUTO(struct link, link_close)

/*
 * Asks for @mode. Leaving LINK_TRACE delivers the calls that are still open with FLAG_CLIPPED, and
 * gives queued work up to two seconds to finish. After LINK_TAKEN, a new LINK_TRACE tries again.
 */
void link_request(struct link *link, enum link_mode mode);

/*
 * Whether the last request has been carried out and drained, or the job has ended. A release is
 * also settled once the job is past answering.
 */
bool link_settled(const struct link *link);

/*
 * Has the agent time one function during LINK_PAUSE, without CUPTI's activity records. @function
 * is the name of a call that this link has delivered, or 0 for none.
 */
void link_listen(struct link *link, uint32_t function);

/*
 * Has the agent sample its process's Python threads every @period_ns (0 stops it), in any mode: for
 * a process that cannot be read from outside. Samples are HOST_CPU or HOST_OFF_CPU.
 */
void link_poll_stacks(struct link *link, int64_t period_ns);

/*
 * Delivers what the agent has written. Returns a time before which every call that began has been
 * delivered. It never goes back, and never passes the start of a call that is still open.
 */
int64_t link_drain(struct link *link);

const struct link_status *link_status(const struct link *link);
