// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/job.h"

#include "daemon/analysis/analysis.h"
#include "daemon/base/clock.h"
#include "daemon/service/access.h"
#include "daemon/service/discovery.h"
#include "daemon/service/journal.h"
#include "daemon/session/session.h"

#define RECENT_NS (60 * SECOND * JOB_RECENT_MINUTES)
#define RECENT_LIMIT_BYTES (2 << 20)
#define RETRY_NS (60 * SECOND)
#define OWNER_CHECK_NS SECOND
/* For a job that asks for full windows where the settings have none. */
#define WISHED_FULL_EVERY_NS (600 * SECOND)
/* A job's first steps are not typical, and are when torch.profiler is most often run. */
#define FIRST_FULL_NS (60 * SECOND)
/* A catalog only grows. Past these the job is let go, and discovery finds it afresh. */
#define STACK_LIMIT 250000
#define THREAD_LIMIT 20000
#define TEXT_LIMIT_BYTES (16 << 20)

struct packed_summary {
	uint8_t *bytes;
	size_t size_bytes;
	int64_t end_ns;
	bool full;
};

struct job_state {
	struct job job;
	struct job_client *client;
	enum wish wish;
	bool plain; /* as access_is_plain() found it at first */
	size_t top_lines;

	struct sink sink;
	struct analysis_client analysis_client;
	struct session *session;
	struct analysis *analysis;
	int64_t to_unix_ns;
	bool full, stopping, refused;
	int64_t found_ns, retry_ns, owner_checked_ns;
	int64_t last_full_ns; /* when the last full window was paid for; 0 before the first */
	int64_t debt_ns;      /* of the sessions since that one */

	VEC(struct packed_summary) recent;
	size_t recent_bytes;
};

static struct job_state *state_of(const struct job *job)
{
	return CONTAINER_OF(job, struct job_state, job);
}

static void take_event(struct sink *sink, const struct event *from)
{
	struct job_state *state = CONTAINER_OF(sink, struct job_state, sink);
	struct event event = *from;

	if (event.start_ns)
		event.start_ns += state->to_unix_ns;
	if (event.end_ns)
		event.end_ns += state->to_unix_ns;
	sink_put(analysis_sink(state->analysis), &event);
}

static void keep_recent(struct job_state *state, const Gpusampd__Summary *summary)
{
	size_t size_bytes = gpusampd__summary__get_packed_size(summary), old = 0;
	uint8_t *bytes = xcalloc(size_bytes + 1, 1);

	gpusampd__summary__pack(summary, bytes);
	state->recent_bytes += size_bytes;
	vec_foreach(kept, &state->recent) {
		if (state->recent_bytes <= RECENT_LIMIT_BYTES &&
		    kept->end_ns > summary->end_ns - RECENT_NS)
			break;
		state->recent_bytes -= kept->size_bytes;
		free(kept->bytes);
		old++;
	}
	vec_drop(&state->recent, old);
	vec_push(&state->recent,
		 (struct packed_summary){bytes, size_bytes, summary->end_ns, state->full});
}

static void take_summary(struct analysis_client *client, const Gpusampd__Summary *summary)
{
	struct job_state *state = CONTAINER_OF(client, struct job_state, analysis_client);
	struct job *job = &state->job;

	if (!job->process && !summary->n_processes)
		return;
	if (!job->process) {
		job->process = summary->processes[0]->process;
		journal_say("recording %s (pid %d) of %s", job->identity.program, job->identity.pid,
			    job->identity.user);
	}
	counters_add(&job->counters, summary, state->top_lines);
	keep_recent(state, summary);
	state->client->summary(state->client, job, summary);
}

struct job *job_new(uint32_t id, struct target *target, const struct identity *identity,
		    struct job_client *client)
{
	struct job_state *state = xcalloc(1, sizeof(*state));

	state->plain = access_is_plain(target);
	state->job = (struct job){.id = id,
				  .target = target,
				  .identity = *identity,
				  .owner = state->plain ? identity->uid : 0,
				  .catalog = catalog_new(),
				  .start_ns = clock_ns(CLOCK_REALTIME)};
	state->client = client;
	state->found_ns = monotonic_ns();
	state->wish = discovery_wish(target);
	state->sink.put = take_event;
	state->analysis_client.summary = take_summary;
	return &state->job;
}

void job_free(struct job *job)
{
	if (!job)
		return;

	struct job_state *state = state_of(job);
	session_free(state->session);
	analysis_free(state->analysis);
	vec_foreach(kept, &state->recent)
		free(kept->bytes);
	vec_free(&state->recent);
	counters_free(&job->counters);
	catalog_free(job->catalog);
	target_free(job->target);
	free(state);
}

/* 0 if the job is to have no full windows. */
static int64_t full_every_ns(const struct job_state *state, const struct config *config)
{
	if (!config->allow_injection || !state->plain || state->wish == WISH_NO_INJECT)
		return 0;
	return config->full_every_ns ?: state->wish == WISH_FULL ? WISHED_FULL_EVERY_NS : 0;
}

static const char *why_no_inject(const struct job_state *state, const struct config *config)
{
	if (full_every_ns(state, config))
		return "the service loads its agent only for short windows";
	if (!config->allow_injection)
		return JOB_INJECTION_FORBIDDEN;
	return "the service loads nothing into this job; 'gpusampd attach' shows kernels, blame "
	       "and every kind of wait";
}

/* Full windows get half the budget, and spend at once what the time between them earns. */
static double max_overhead(const struct job_state *state, const struct config *config, bool full)
{
	int64_t every_ns = full_every_ns(state, config);

	if (!every_ns)
		return config->max_overhead;
	return config->max_overhead / 2 * (full ? 1 + (double)every_ns / config->full_for_ns : 1);
}

/* A child, or the program that an exec() brings, is a job of its own for discovery to judge. */
static bool only_the_first(UNUSED void *context, UNUSED const struct target *target, bool is_new)
{
	return !is_new;
}

static void note_refusal(struct job_state *state, const struct error *err)
{
	state->retry_ns = monotonic_ns() + RETRY_NS;
	if (state->refused || state->stopping || !target_alive(state->job.target))
		return;
	state->refused = true;
	journal_say("cannot record %s (pid %d): %s%s%s", state->job.identity.program,
		    state->job.identity.pid, err->message, err->hint[0] ? "; " : "", err->hint);
}

static void begin_session(struct job_state *state, const struct config *config, bool full)
{
	struct job *job = &state->job;
	const struct session_options options = {
		.pids = &job->identity.pid,
		.pid_count = 1,
		.catalog = job->catalog,
		.sink = &state->sink,
		.duration_ns = full ? config->full_for_ns : 0,
		.max_overhead = max_overhead(state, config, full),
		.no_inject = !full,
		.why_no_inject = why_no_inject(state, config),
		.rate_hz = config->sample_rate_hz,
		.process = job->process,
		.permits = only_the_first,
	};
	struct error err = {0};

	if (session_start(&options, &state->session, &err) < 0) {
		note_refusal(state, &err);
		return;
	}
	/* If our own handle still lives, the session has not got a new process with the old PID. */
	if (!target_alive(job->target)) {
		session_free(MOVE(state->session));
		return;
	}
	state->full = full;
	state->to_unix_ns = clock_ns(CLOCK_REALTIME) - monotonic_ns();
	state->analysis = analysis_new(job->catalog, NULL, &state->analysis_client);
}

static void end_session(struct job_state *state, const struct config *config)
{
	const struct session_status *status = session_status(state->session);
	struct error err = {0};

	analysis_finish(state->analysis);
	if (status->job_exited)
		state->stopping = true;
	else if (session_result(state->session, &err) < 0 && status->refused)
		note_refusal(state, &err);
	/* A window cannot always stop in time. The next then waits until it has been paid for. */
	state->debt_ns += status->debt_ns;
	if (state->full) {
		state->last_full_ns = monotonic_ns();
		if (config->max_overhead)
			state->last_full_ns +=
				(int64_t)(state->debt_ns / (config->max_overhead / 2));
		state->debt_ns = 0;
	}
	state->full = false;
	session_free(MOVE(state->session));
	analysis_free(MOVE(state->analysis));
}

/* A change of rights changes who may see the job, so it must begin again as a new one. */
static bool must_start_afresh(struct job_state *state, int64_t now_ns)
{
	const struct catalog *catalog = state->job.catalog;

	if (now_ns - state->owner_checked_ns < OWNER_CHECK_NS)
		return false;
	state->owner_checked_ns = now_ns;
	return (state->plain && !access_is_plain(state->job.target)) ||
	       catalog->stacks.count > STACK_LIMIT || catalog->threads.count > THREAD_LIMIT ||
	       catalog->text_bytes > TEXT_LIMIT_BYTES;
}

static int64_t next_full_ns(const struct job_state *state, int64_t every_ns)
{
	if (state->last_full_ns)
		return state->last_full_ns + every_ns;
	return state->found_ns + MIN(every_ns, FIRST_FULL_NS);
}

bool job_poll(struct job *job, const struct config *config, bool may_inject)
{
	struct job_state *state = state_of(job);
	int64_t now_ns = monotonic_ns();
	int64_t every_ns = may_inject ? full_every_ns(state, config) : 0;
	bool full_is_due = every_ns && now_ns >= next_full_ns(state, every_ns);

	state->top_lines = config->top_lines;
	if (must_start_afresh(state, now_ns))
		state->stopping = true;
	if (!state->session) {
		if (state->stopping || !target_alive(job->target))
			return false;
		if (now_ns >= state->retry_ns)
			begin_session(state, config, full_is_due);
		return true;
	}

	/* Starting a session takes a while, so the short ones in between must get under way. */
	bool recording = session_status(state->session)->state == SESSION_RECORDING;
	if (state->stopping || (state->full ? !every_ns : full_is_due && recording))
		session_stop(state->session);
	if (session_poll(state->session) == SESSION_ENDED)
		end_session(state, config);
	return true;
}

void job_stop(struct job *job)
{
	state_of(job)->stopping = true;
}

bool job_in_full_window(const struct job *job)
{
	return state_of(job)->full;
}

void job_add_recent(const struct job *job, bool full, struct tally *tally)
{
	vec_foreach(kept, &state_of(job)->recent) {
		Gpusampd__Summary *summary =
			kept->full == full
				? gpusampd__summary__unpack(NULL, kept->size_bytes, kept->bytes)
				: NULL;

		if (summary) {
			tally_add(tally, summary);
			gpusampd__summary__free_unpacked(summary, NULL);
		}
	}
}
