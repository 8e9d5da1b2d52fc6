// SPDX-License-Identifier: Apache-2.0
#include "cli/record/record.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>

#include "cli/record/marks.h"
#include "cli/record/output.h"
#include "cli/service/remote.h"
#include "daemon/stream/recorder.h"
#include "daemon/target/identity.h"

struct record {
	struct sink sink;
	const struct record_options *options;
	struct catalog *catalog;
	struct session *session;
	struct remote *remote; /* in place of @session, if the service does the tracing */
	struct output *output;
	struct recorder *recorder;
	struct marks marks;
	char *output_path;
};

/* The recorder is made last, so that a wrong PID is refused before the output is touched. */
static void put_event(struct sink *sink, const struct event *event)
{
	sink_put(recorder_sink(CONTAINER_OF(sink, struct record, sink)->recorder), event);
}

static char *name_output(const char *pattern, pid_t pid)
{
	AUTO(target_free) struct target *target = NULL;
	struct identity identity = {.rank = -1};

	if (target_open(pid, &target, NULL) == 0)
		identity_read(target, &identity);
	return output_expand(pattern, &(struct output_names){pid, identity.rank, identity.job});
}

/* An ordinary user can have the full level only through the service, if there is one. */
static int start_session(struct record *record, const struct session_options *options,
			 struct error *err)
{
	struct error refusal = {0};
	bool ask = geteuid() != 0 && !options->launched && !options->marked && !options->no_ebpf;
	int asked_rc = ask ? remote_start(options, &record->remote, &refusal) : -ECONNREFUSED;

	if (asked_rc == 0)
		return 0;

	int rc = session_start(options, &record->session, err);
	if (asked_rc != -ECONNREFUSED && rc < 0) {
		*err = refusal;
	} else if (asked_rc != -ECONNREFUSED) {
		error_hint(&refusal, 0, "attaching without the service, at the level that allows");
		error_print(&refusal);
	}
	return rc;
}

int record_start(const struct record_options *options, const pid_t *pids, size_t pid_count,
		 bool launched, struct record **ret_record, struct error *err)
{
	AUTO(record_free) struct record *record = xcalloc(1, sizeof(*record));

	session_prepare_caller();
	record->sink.put = put_event;
	record->options = options;
	record->marks.fd = options->marks_fd;
	record->catalog = catalog_new();
	if (options->output)
		record->output_path = name_output(options->output, pids[0]);

	const struct session_options session_options = {
		.pids = pids,
		.pid_count = pid_count,
		.catalog = record->catalog,
		.sink = &record->sink,
		.rules = &options->show.rules,
		.delay_ns = options->delay_ns,
		.duration_ns = options->duration_ns,
		.max_overhead = options->max_overhead,
		.no_inject = options->no_inject,
		.no_ebpf = options->no_ebpf,
		.launched = launched,
		.marked = options->marks_fd != 0,
	};
	int rc = start_session(record, &session_options, err);
	if (rc < 0)
		return rc;

	*ret_record = MOVE(record);
	return 0;
}

void record_free(struct record *record)
{
	if (!record)
		return;
	session_free(record->session);
	remote_free(record->remote);
	recorder_free(record->recorder);
	output_free(record->output);
	catalog_free(record->catalog);
	free(record->output_path);
	free(record);
}

int record_open_output(struct record *record, struct error *err)
{
	struct recorder_options options = {.rules = &record->options->show.rules};
	int rc = record->output_path ? output_open(record->output_path, &record->output, err) : 0;

	if (record->output)
		options.outlet = output_outlet(record->output);
	record->recorder = recorder_new(record->catalog, &options);
	return rc;
}

int record_pipe(const struct record *record)
{
	return record->output ? output_pipe(record->output) : -1;
}

bool record_step(struct record *record)
{
	if (record->marks.fd)
		marks_step(&record->marks, record->session);
	if ((record->remote ? remote_poll(record->remote) : session_poll(record->session)) ==
	    SESSION_ENDED)
		return false;

	int fd = record->remote ? remote_fd(record->remote) : session_fd(record->session);
	poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SESSION_POLL_MS);
	return true;
}

void record_stop(struct record *record)
{
	if (record->remote)
		remote_stop(record->remote);
	else
		session_stop(record->session);
}

const struct session_status *record_status(const struct record *record)
{
	return record->remote ? remote_status(record->remote) : session_status(record->session);
}

const struct catalog *record_catalog(const struct record *record)
{
	return record->catalog;
}

const struct tally *record_tally(const struct record *record)
{
	return recorder_tally(record->recorder);
}

static void print_refusals(const struct session_status *status)
{
	struct error warning;

	if (!status->refused)
		return;
	error_say(&warning, 0, "%u Python %s left out: %s", status->refused,
		  status->refused == 1 ? "process is" : "processes are", status->refusal.message);
	error_hint(&warning, 0, "%s", status->refusal.hint);
	error_print(&warning);
}

int record_report(struct record *record, FILE *out)
{
	const struct show_options *show = &record->options->show;
	struct error err = {0};
	int rc = record->remote ? remote_result(record->remote, &err)
				: session_result(record->session, &err);

	if (rc < 0)
		return command_fail(&err);
	if (rc > 0)
		error_print(&err);

	if (record->marks.fd)
		marks_take_sources(&record->marks, record->catalog);
	recorder_finish(record->recorder);
	show_report(out, record->catalog, recorder_tally(record->recorder), show);
	fflush(out);
	print_refusals(record_status(record));
	if (!record->output)
		return 0;
	if (output_status(record->output, &err) < 0)
		return command_fail(&err);
	if (out != stderr || !show->json)
		output_describe(record->output, stderr);
	return 0;
}
