// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/session.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "daemon/base/clock.h"
#include "daemon/session/member.h"
#include "daemon/session/meter.h"

#define HORIZON_PERIOD_NS (200 * MILLISECOND)
/* Until there is something to record, the search for it is all that the session does. */
#define EAGER_SCAN_PERIOD_NS (10 * MILLISECOND)
#define SCAN_PERIOD_NS (200 * MILLISECOND)
/* A program that links Python may never initialise it. */
#define START_UP_PATIENCE_NS (30 * SECOND)
/* Whoever gives a duration expects an end: this long if a Python is there but cannot be read. */
#define OBSTACLE_PATIENCE_NS (5 * SECOND)
#define SOURCE_SLICE_NS (5 * MILLISECOND)
#define LAST_SOURCE_SLICE_NS (300 * MILLISECOND)

struct session {
	struct stage stage;
	struct family family;
	struct session_status status;
	pid_t first_pid;
	int64_t begin_ns; /* when the delay is over */
	int64_t next_scan_ns, next_horizon_ns;
	bool saw_python;
	bool waited_in_vain;
};

int session_parse_overhead(const char *text, double *ret_overhead)
{
	char *end;
	double percent = strtod(text, &end);
	bool is_plain = end == text + strspn(text, "0123456789.");

	end += strspn(end, " ");
	if (!strcmp(text, "off"))
		percent = 0;
	else if (!is_plain || percent < 0.1 || percent > 100 || end[*end == '%'])
		return -EINVAL;
	*ret_overhead = percent / 100;
	return 0;
}

static int open_sampler(struct stage *stage, struct error *err)
{
	struct sampler_options options = {
		.method = SAMPLER_EBPF,
		.rate_hz = meter_limit_rate(stage->options.rate_hz ?: SAMPLER_EBPF_RATE_HZ,
					    stage->options.max_overhead),
	};
	struct error why = {.message = "--no-ebpf was given",
			    .hint = "leave it out to see why threads are off the CPU"};

	stage->ebpf = !stage->options.no_ebpf && sampler_open(&options, &stage->sampler, &why) == 0;
	if (stage->ebpf)
		return 0;

	snprintf(stage->why_no_ebpf, sizeof(stage->why_no_ebpf), "%s%s%s", why.message,
		 why.hint[0] ? "; " : "", why.hint);
	options = (struct sampler_options){SAMPLER_POLLING, stage->options.rate_hz};
	return sampler_open(&options, &stage->sampler, err);
}

void session_prepare_caller(void)
{
	struct rlimit files;

	/* A closed pipe or a file size limit must cost only the recording, not the report. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	/* The sampler takes a descriptor for each CPU, and the session some for each process. */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

int session_start(const struct session_options *options, struct session **ret_session,
		  struct error *err)
{
	AUTO(session_free) struct session *session = xcalloc(1, sizeof(*session));
	int rc = 0;

	session->stage.options = *options;
	session->stage.options.pids = NULL;
	session->family.ignore_agents = options->no_inject;
	session->family.permits = options->permits;
	session->family.context = options->context;
	session->first_pid = options->pid_count ? options->pids[0] : 0;
	session->begin_ns = monotonic_ns() + options->delay_ns;
	session->status.state = options->delay_ns ? SESSION_DELAYED : SESSION_STARTING;

	for (size_t i = 0; i < options->pid_count && rc == 0; i++)
		rc = family_add_root(&session->family, options->pids[i], err);
	if (rc == -ESRCH && options->launched)
		rc = 0;
	if (rc == 0 && !options->launched) {
		family_refresh(&session->family, monotonic_ns());
		rc = family_check(&session->family, err);
	}
	if (rc == 0)
		rc = open_sampler(&session->stage, err);
	if (rc < 0)
		return rc;

	session->saw_python = !options->launched;
	*ret_session = MOVE(session);
	return 0;
}

void session_free(struct session *session)
{
	if (!session)
		return;
	vec_foreach(relative, &session->family.relatives)
		member_free((*relative)->member);
	sampler_free(session->stage.sampler);
	family_free(&session->family);
	free(session);
}

int session_fd(const struct session *session)
{
	return sampler_fd(session->stage.sampler);
}

static void refuse(struct session *session, struct relative *relative, const struct error *why)
{
	relative->given_up = true;
	if (target_alive(relative->target) && !session->status.refused++)
		session->status.refusal = *why;
}

static void admit(struct session *session, struct relative *relative)
{
	struct error why = {0};

	if (!relative->member)
		relative->member = member_new(&session->stage, relative);
	relative->recorded = member_admit(relative->member, &why) == 0;
	if (!relative->recorded) {
		refuse(session, relative, &why);
		member_free(MOVE(relative->member));
	}
}

static bool is_hopeless(const struct relative *relative)
{
	if (relative->kind == RELATIVE_STARTING)
		return monotonic_ns() - relative->born_ns > START_UP_PATIENCE_NS;
	return relative->kind == RELATIVE_REFUSED && relative->refusal_rc == -ENOTSUP;
}

/* Admits one process at most, as that can take a while and the others' rings fill meanwhile. */
static void choose_members(struct session *session)
{
	vec_foreach(entry, &session->family.relatives) {
		struct relative *relative = *entry;

		if (relative->gone || relative->given_up)
			continue;
		session->saw_python |= relative_is_python(relative);

		bool marks = session->stage.options.marked && relative->root &&
			     relative_is_python(relative);
		bool wanted = marks || family_wants(&session->family, relative);
		if (wanted && !relative->recorded) {
			admit(session, relative);
			session->next_scan_ns = 0;
			return;
		}
		if (!wanted && relative->recorded) {
			member_dismiss(relative->member);
			relative->recorded = false;
		} else if (!relative->member && relative->has_agent && !relative->uses_cuda) {
			relative->member = member_new(&session->stage, relative);
		} else if (is_hopeless(relative)) {
			refuse(session, relative, &relative->refusal);
		}
	}
}

static bool has_hope(const struct session *session)
{
	vec_foreach(relative, &session->family.relatives)
		if (!(*relative)->gone && !(*relative)->given_up)
			return true;
	return false;
}

/* A shell or a launcher gives hope for as long as it lives, even if nothing ever comes of it. */
static void limit_waiting(struct session *session, int64_t now_ns)
{
	const struct session_options *options = &session->stage.options;
	int64_t waited_ns = now_ns - session->begin_ns;

	if (options->launched || !options->duration_ns || waited_ns < OBSTACLE_PATIENCE_NS ||
	    session->status.state != SESSION_STARTING)
		return;
	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->recorded)
			return;

	vec_foreach(entry, &session->family.relatives) {
		struct relative *relative = *entry;
		bool unreadable =
			relative->kind == RELATIVE_STARTING || relative->kind == RELATIVE_REFUSED;

		if (unreadable && !relative->gone && !relative->given_up &&
		    now_ns - relative->born_ns > OBSTACLE_PATIENCE_NS)
			refuse(session, relative, &relative->refusal);
	}
	session->waited_in_vain = session->status.refused || waited_ns > START_UP_PATIENCE_NS;
	if (session->waited_in_vain)
		session_stop(session);
}

static int64_t scan_period_ns(const struct session *session, int64_t now_ns)
{
	if (session->status.state == SESSION_STARTING && now_ns - session->begin_ns < SECOND)
		return EAGER_SCAN_PERIOD_NS;
	return SCAN_PERIOD_NS;
}

static void scan(struct session *session, int64_t now_ns)
{
	if (now_ns < session->next_scan_ns)
		return;
	session->next_scan_ns = now_ns + scan_period_ns(session, now_ns);
	family_refresh(&session->family, now_ns);
	/* After an exec, the sampler must be rid of the old program before it takes the new. */
	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->gone && (*relative)->member)
			member_leave((*relative)->member, now_ns);
	if (session->status.state != SESSION_DELAYED)
		choose_members(session);
	if (!has_hope(session)) {
		session->status.job_exited =
			!session->family.relatives.count || !session->status.refused;
		session_stop(session);
	}
	limit_waiting(session, now_ns);
}

static void close_window(struct session *session, int64_t end_ns)
{
	session->stage.end_ns = end_ns;
	session->stage.closed = true;
	session->status.state = SESSION_STOPPING;
	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->member)
			member_leave((*relative)->member, end_ns);
}

void session_stop(struct session *session)
{
	int64_t now_ns = monotonic_ns();

	if (session->status.state < SESSION_STOPPING)
		close_window(session,
			     session->stage.end_ns ? MIN(session->stage.end_ns, now_ns) : now_ns);
}

bool session_is_ready(const struct session *session)
{
	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->root &&
		    !((*relative)->recorded && member_is_ready((*relative)->member)))
			return false;
	return session->status.state == SESSION_STARTING;
}

void session_open(struct session *session, int64_t at_ns)
{
	/* No coverage is dated before the horizon. */
	session->stage.start_ns = session->stage.horizon_ns = at_ns;
	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->member)
			member_open((*relative)->member, at_ns);
}

void session_stop_at(struct session *session, int64_t at_ns)
{
	if (session->status.state < SESSION_STOPPING)
		close_window(session, MAX(at_ns, session->stage.horizon_ns));
}

static void release(struct relative *relative)
{
	member_fetch_source(relative->member, monotonic_ns() + LAST_SOURCE_SLICE_NS);
	member_free(MOVE(relative->member));
	relative->recorded = false;
	relative->given_up = true;
}

/* Returns how far the horizon may go, and in @ret_members how many members are left. */
static int64_t poll_members(struct session *session, size_t *ret_members)
{
	struct session_status *status = &session->status;
	int64_t complete_ns = monotonic_ns();
	int64_t sampled_ns = sampler_drain(session->stage.sampler);

	*ret_members = 0;
	status->processes = 0;
	status->level = LEVEL_NONE;
	vec_foreach(entry, &session->family.relatives) {
		struct relative *relative = *entry;

		if (!relative->member)
			continue;
		int64_t limit_ns = member_poll(relative->member, sampled_ns);

		/* An agent that stood by has seen CUDA start, and the job may be a short one. */
		if (member_is_traced(relative->member) && !relative->recorded && !relative->gone &&
		    status->state < SESSION_STOPPING)
			admit(session, relative);
		if (!relative->member)
			continue;
		if (!target_alive(relative->target))
			member_leave(relative->member, monotonic_ns());
		if (member_done(relative->member)) {
			release(relative);
			continue;
		}
		complete_ns = MIN(complete_ns, limit_ns);
		++*ret_members;
		if (relative->recorded) {
			status->processes++;
			status->level = MAX(status->level, member_level(relative->member));
		}
	}
	return complete_ns;
}

static void send_horizon(struct session *session, int64_t complete_ns)
{
	struct stage *stage = &session->stage;

	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->member)
			member_fetch_source((*relative)->member, monotonic_ns() + SOURCE_SLICE_NS);

	if (stage->end_ns)
		complete_ns = MIN(complete_ns, stage->end_ns);
	stage->horizon_ns = MAX(stage->horizon_ns, complete_ns);
	sink_put(stage->options.sink,
		 &(struct event){.kind = EVENT_HORIZON, .start_ns = stage->horizon_ns});
}

enum session_state session_poll(struct session *session)
{
	struct session_status *status = &session->status;
	const struct stage *stage = &session->stage;
	int64_t now_ns = monotonic_ns();

	if (status->state == SESSION_ENDED)
		return status->state;
	if (status->state == SESSION_DELAYED && now_ns >= session->begin_ns) {
		status->state = SESSION_STARTING;
		session->next_scan_ns = 0;
	}
	if (stage->end_ns && now_ns >= stage->end_ns)
		session_stop(session);
	if (status->state < SESSION_STOPPING)
		scan(session, now_ns);

	size_t members;
	int64_t complete_ns = poll_members(session, &members);

	if (status->state == SESSION_STARTING && stage->start_ns)
		status->state = SESSION_RECORDING;
	if (status->state == SESSION_STOPPING && !members)
		status->state = SESSION_ENDED;
	if (stage->start_ns &&
	    (now_ns >= session->next_horizon_ns || status->state == SESSION_ENDED)) {
		session->next_horizon_ns = now_ns + HORIZON_PERIOD_NS;
		send_horizon(session, complete_ns);
	}
	status->debt_ns = stage->debt_ns;
	status->start_ns = stage->start_ns;
	status->end_ns = stage->start_ns ? stage->end_ns : 0;
	return status->state;
}

const struct session_status *session_status(const struct session *session)
{
	return &session->status;
}

/* The reason of a process that is still there and might have been the one to record. */
static const struct error *standing_refusal(const struct session *session)
{
	if (session->status.refused)
		return &session->status.refusal;
	vec_foreach(relative, &session->family.relatives)
		if ((*relative)->kind == RELATIVE_REFUSED && !(*relative)->gone)
			return &(*relative)->refusal;
	return NULL;
}

int session_result(const struct session *session, struct error *err)
{
	const struct error *refusal = standing_refusal(session);
	bool launched = session->stage.options.launched;

	if (session->stage.start_ns)
		return 0;
	if (refusal) {
		error_say(err, 0, "%s", refusal->message);
		return error_hint(err, -EPERM, "%s", refusal->hint);
	}
	if (session->waited_in_vain) {
		error_say(err, 0, "no Python program ran below process %d within %d seconds",
			  session->first_pid, (int)(START_UP_PATIENCE_NS / SECOND));
		return error_hint(err, -ETIMEDOUT,
				  "attach once the job has started, or add --delay");
	}
	if (session->stage.end_ns < session->begin_ns && (launched || session->status.job_exited)) {
		error_say(err, 0, "process %d exited before the delay was over",
			  session->first_pid);
		return error_hint(err, -ESRCH, "give a shorter --delay");
	}
	if (launched && !session->saw_python) {
		error_say(err, 0,
			  "nothing was recorded: the command ran no Python for long enough");
		return error_hint(err, -ENOEXEC,
				  "give the job's own command, as in: -- python train.py");
	}
	if (launched || session->status.job_exited) {
		error_say(err, 0, "process %d exited before anything was recorded",
			  session->first_pid);
		return error_hint(
			err, -ESRCH,
			"profile a short job from its start, with 'gpusampd run -- COMMAND'");
	}
	error_say(err, 0, "stopped before anything was recorded");
	return error_hint(err, -EINTR,
			  "attach again, and wait for the line that begins 'Recording'");
}
