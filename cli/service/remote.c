// SPDX-License-Identifier: Apache-2.0
#include "cli/service/remote.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>

#include "cli/service/request.h"
#include "daemon/service/control.h"
#include "daemon/stream/decoder.h"

/* For a service that hangs. One that works needs 5 s at most to let go of a job. */
#define STOPPING_PATIENCE_NS (30 * SECOND)

struct remote {
	struct sink sink;
	struct decoder_client client;
	struct sink *target;
	int fd;
	struct decoder *decoder;
	bool opened; /* the second answer has come */
	int64_t begin_ns, duration_ns, stopped_ns;
	VEC(uint8_t) levels; /* by process */
	struct session_status status;
	int rc;
	struct error failure;
};

static void note_coverage(struct remote *remote, const struct event *event)
{
	struct session_status *status = &remote->status;
	uint8_t *level = vec_at(&remote->levels, event->owner);

	if (event->type == LEVEL_NONE || event->type >= LEVELS)
		return;
	status->processes += *level == LEVEL_NONE;
	*level = event->type;
	status->level = MAX(status->level, event->type);
	if (status->start_ns)
		return;
	status->start_ns = event->start_ns;
	status->end_ns = remote->duration_ns ? event->start_ns + remote->duration_ns : 0;
	status->state = MAX(status->state, SESSION_RECORDING);
}

static void take_event(struct sink *sink, const struct event *from)
{
	struct remote *remote = CONTAINER_OF(sink, struct remote, sink);
	struct event event = *from;

	if (event.kind == EVENT_COVERAGE)
		note_coverage(remote, &event);
	/* The decoder gives a point in time an end, which a live source does not. */
	if (!event_has_duration(event.kind))
		event.end_ns = 0;
	sink_put(remote->target, &event);
}

static struct sink *begin_channel(struct decoder_client *client,
				  UNUSED const Gpusampd__Header *header)
{
	return &CONTAINER_OF(client, struct remote, client)->sink;
}

static void end_channel(struct decoder_client *client, UNUSED struct sink *sink, UNUSED bool whole)
{
	CONTAINER_OF(client, struct remote, client)->status.state = SESSION_ENDED;
}

int remote_start(const struct session_options *options, struct remote **ret_remote,
		 struct error *err)
{
	AUTO_FREE char *line =
		xasprintf("attach %" PRId64 " %" PRId64 " %d %.0f", options->delay_ns,
			  options->duration_ns, !options->no_inject, options->max_overhead * 1e6);

	if (options->pid_count > CONTROL_PID_LIMIT)
		return error_say(err, -E2BIG, "the service takes %d PIDs at most",
				 CONTROL_PID_LIMIT);
	for (size_t i = 0; i < options->pid_count; i++) {
		AUTO_FREE char *shorter = line;

		line = xasprintf("%s %d", shorter, options->pids[i]);
	}

	int fd = request_send(line, err);
	if (fd < 0)
		return fd;

	struct remote *remote = xcalloc(1, sizeof(*remote));
	remote->sink.put = take_event;
	remote->client = (struct decoder_client){.begin = begin_channel, .end = end_channel};
	remote->target = options->sink;
	remote->fd = fd;
	remote->decoder = decoder_new(options->catalog, &remote->client);
	remote->begin_ns = monotonic_ns() + options->delay_ns;
	remote->duration_ns = options->duration_ns;
	*ret_remote = remote;
	return 0;
}

void remote_free(struct remote *remote)
{
	if (!remote)
		return;
	decoder_free(remote->decoder);
	vec_free(&remote->levels);
	close(remote->fd);
	free(remote);
}

int remote_fd(const struct remote *remote)
{
	return remote->fd;
}

static int receive(struct remote *remote, struct error *err)
{
	uint8_t bytes[1 << 16];

	if (!remote->opened) {
		remote->opened = true;
		return request_read_answer(remote->fd, err);
	}

	ssize_t size_bytes = TEMP_FAILURE_RETRY(read(remote->fd, bytes, sizeof(bytes)));
	return size_bytes > 0 ? decoder_feed(remote->decoder, bytes, size_bytes, err)
			      : request_explain_loss(err);
}

enum session_state remote_poll(struct remote *remote)
{
	struct session_status *status = &remote->status;

	if (status->state == SESSION_ENDED)
		return status->state;
	if (status->state == SESSION_DELAYED && monotonic_ns() >= remote->begin_ns)
		status->state = SESSION_STARTING;
	if (poll(&(struct pollfd){.fd = remote->fd, .events = POLLIN}, 1, 0) > 0)
		remote->rc = receive(remote, &remote->failure);
	else if (remote->stopped_ns && monotonic_ns() - remote->stopped_ns > STOPPING_PATIENCE_NS)
		remote->rc = request_explain_loss(&remote->failure);
	if (remote->rc < 0)
		status->state = SESSION_ENDED;
	return status->state;
}

void remote_stop(struct remote *remote)
{
	if (remote->status.state >= SESSION_STOPPING)
		return;
	remote->status.state = SESSION_STOPPING;
	remote->stopped_ns = monotonic_ns();
	shutdown(remote->fd, SHUT_WR);
}

const struct session_status *remote_status(const struct remote *remote)
{
	return &remote->status;
}

int remote_result(const struct remote *remote, struct error *err)
{
	*err = remote->failure;
	if (remote->rc < 0 && remote->status.start_ns)
		return error_hint(err, 1, "the report covers what came before");
	return remote->rc;
}
