// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/attachment.h"

#include <errno.h>

#include "daemon/service/access.h"
#include "daemon/service/journal.h"
#include "daemon/session/session.h"
#include "daemon/stream/encoder.h"

/* Events cannot be left out as summaries can, so past these the recording ends early. */
#define BACKLOG_LIMIT_BYTES (16 << 20)
#define STACK_LIMIT 500000
#define TEXT_LIMIT_BYTES (32 << 20)

struct attachment {
	struct sink sink;
	struct outlet outlet;
	struct node *node;
	struct ucred peer;
	struct catalog *catalog;
	struct session *session;
	struct encoder *encoder;
	struct evbuffer *out;
	struct evbuffer *held; /* the stream, until the window has opened */
	bool announced, injects, stopped;
};

static void take_event(struct sink *sink, const struct event *event)
{
	struct attachment *attachment = CONTAINER_OF(sink, struct attachment, sink);

	encoder_event(attachment->encoder, event);
	if (event->kind == EVENT_HORIZON)
		encoder_flush(attachment->encoder);
}

static void write_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	evbuffer_add(CONTAINER_OF(outlet, struct attachment, outlet)->held, bytes, size_bytes);
}

static void flush(struct outlet *outlet)
{
	struct attachment *attachment = CONTAINER_OF(outlet, struct attachment, outlet);

	if (!attachment->announced)
		evbuffer_add_printf(attachment->out, "ok\n");
	attachment->announced = true;
	evbuffer_add_buffer(attachment->out, attachment->held);
}

static int check(const struct attachment *attachment, const struct target *target, bool is_new,
		 struct error *err)
{
	int rc = access_check_attach(&attachment->peer, target, err);
	struct identity identity;

	if (rc < 0 || !is_new)
		return rc;
	identity_read(target, &identity);
	if (!rules_match(&attachment->node->config->exclude, target, &identity))
		return 0;
	error_say(err, 0, "the service's settings exclude process %d", identity.pid);
	return error_hint(err, -EPERM, "ask the node's operator, or use sudo");
}

/* The session asks before it touches any process, so a PID that was reused meanwhile is safe. */
static bool permits(void *context, const struct target *target, bool is_new)
{
	return check(context, target, is_new, NULL) == 0;
}

static int check_roots(const struct attachment *attachment, const struct attach_request *request,
		       struct error *err)
{
	for (size_t i = 0; i < request->pid_count; i++) {
		AUTO(target_free) struct target *target = NULL;
		int rc = target_open(request->pids[i], &target, err)
				 ?: check(attachment, target, true, err);

		if (rc < 0)
			return rc;
	}
	return 0;
}

int attachment_new(struct node *node, const struct attach_request *request, struct evbuffer *out,
		   struct attachment **ret_attachment, struct error *err)
{
	struct attachment *attachment = xcalloc(1, sizeof(*attachment));

	*attachment = (struct attachment){
		.sink = {take_event},
		.outlet = {write_record, flush},
		.node = node,
		.peer = request->peer,
		.catalog = catalog_new(),
		.out = out,
		.held = evbuffer_new(),
		.injects = !request->no_inject && node->config->allow_injection,
	};
	attachment->encoder = encoder_new(attachment->catalog, &attachment->outlet, 0, false);

	const struct session_options options = {
		.pids = request->pids,
		.pid_count = request->pid_count,
		.catalog = attachment->catalog,
		.sink = &attachment->sink,
		.delay_ns = request->delay_ns,
		.duration_ns = request->duration_ns,
		.max_overhead = request->max_overhead,
		.no_inject = !attachment->injects,
		.why_no_inject = request->no_inject ? NULL : JOB_INJECTION_FORBIDDEN,
		.permits = permits,
		.context = attachment,
	};
	int rc = check_roots(attachment, request, err)
			 ?: session_start(&options, &attachment->session, err);
	if (rc < 0) {
		attachment_free(attachment);
		return rc;
	}
	journal_say("attaching to pid %d for uid %u", request->pids[0], request->peer.uid);
	*ret_attachment = attachment;
	return 0;
}

void attachment_free(struct attachment *attachment)
{
	if (!attachment)
		return;
	session_free(attachment->session);
	encoder_free(attachment->encoder);
	catalog_free(attachment->catalog);
	evbuffer_free(attachment->held);
	free(attachment);
}

/* The service gives way by ending its own windows, which takes a moment. */
static bool must_wait_for_agents(const struct attachment *attachment)
{
	if (attachment->stopped || attachment->announced)
		return false;
	vec_foreach(job, &attachment->node->jobs)
		if ((*job)->identity.uid == attachment->peer.uid && job_in_full_window(*job))
			return true;
	return false;
}

static void enforce_limits(struct attachment *attachment)
{
	const struct catalog *catalog = attachment->catalog;

	if (attachment->stopped)
		return;
	if (evbuffer_get_length(attachment->out) > BACKLOG_LIMIT_BYTES ||
	    catalog->stacks.count > STACK_LIMIT || catalog->text_bytes > TEXT_LIMIT_BYTES) {
		encoder_event(attachment->encoder, &(struct event){.kind = EVENT_LOSS,
								   .type = LOSS_READER,
								   .owner = 1,
								   .amount = 1,
								   .start_ns = monotonic_ns()});
		attachment_stop(attachment);
	}
	if (attachment->injects && !attachment->node->config->allow_injection)
		attachment_stop(attachment);
}

int attachment_poll(struct attachment *attachment, struct error *err)
{
	if (must_wait_for_agents(attachment))
		return 1;
	enforce_limits(attachment);
	if (session_poll(attachment->session) != SESSION_ENDED)
		return 1;

	int rc = session_result(attachment->session, err);
	if (rc == 0)
		encoder_end(attachment->encoder);
	return rc;
}

void attachment_stop(struct attachment *attachment)
{
	attachment->stopped = true;
	session_stop(attachment->session);
}
