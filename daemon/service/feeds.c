// SPDX-License-Identifier: Apache-2.0
/* The HTTP routes that read the node's stream: /stream passes it on, and a profile adds it up. */
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <limits.h>

#include "daemon/report/report.h"
#include "daemon/service/listener.h"
#include "daemon/service/reader.h"
#include "daemon/service/routes.h"
#include "daemon/stream/decoder.h"

#define DEFAULT_PROFILE_S 30
#define LONGEST_PROFILE_S 300

struct stream {
	struct reader reader;
	struct evhttp_request *request;
	struct bufferevent *events;
	struct evbuffer *chunk;
};

struct profile {
	struct reader reader;
	struct decoder_client client;
	struct evhttp_request *request;
	struct event *timer;
	struct catalog *catalog;
	struct decoder *decoder;
	struct tally *tally;
	char *measure;
	bool lines_in_names;
};

/* Returns false after refusing the request. */
static bool admit(struct node *node, struct evhttp_request *request, const struct evkeyvalq *query,
		  pid_t *pid)
{
	if (!http_take_number(request, query, "pid", INT_MAX, pid))
		return false;
	if (readers_have_room(node, 0))
		return true;
	http_reply_text(request, HTTP_SERVUNAVAIL,
			"there are too many readers; try later, or raise max_readers");
	return false;
}

/* libevent leaves a request that lost its connection in mid-reply for its handler to free. */
static void release_request(struct evhttp_request *request)
{
	if (!evhttp_request_get_connection(request))
		evhttp_request_free(request);
}

static void write_to_chunk(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	evbuffer_add(CONTAINER_OF(outlet, struct stream, reader.outlet)->chunk, bytes, size_bytes);
}

static void send_chunk(struct outlet *outlet)
{
	struct stream *stream = CONTAINER_OF(outlet, struct stream, reader.outlet);

	evhttp_send_reply_chunk(stream->request, stream->chunk);
}

static size_t stream_backlog_bytes(struct reader *reader)
{
	return evbuffer_get_length(
		bufferevent_get_output(CONTAINER_OF(reader, struct stream, reader)->events));
}

static void stream_closed(UNUSED struct evhttp_connection *connection, void *context)
{
	struct stream *stream = context;

	reader_leave(&stream->reader);
	release_request(stream->request);
	evbuffer_free(stream->chunk);
	free(stream);
}

/* The client has said all that it will, so it must neither time out nor fill our memory. */
static struct bufferevent *hold_open(struct evhttp_connection *connection)
{
	struct bufferevent *events = evhttp_connection_get_bufferevent(connection);

	bufferevent_set_timeouts(events, NULL, &(struct timeval){.tv_sec = READER_PATIENCE_S});
	bufferevent_setwatermark(events, EV_READ, 0, 1 << 16);
	return events;
}

void route_stream(struct node *node, struct evhttp_request *request, const struct evkeyvalq *query)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);
	pid_t pid = 0;

	if (!admit(node, request, query, &pid))
		return;

	struct stream *stream = xcalloc(1, sizeof(*stream));
	stream->reader = (struct reader){.outlet = {write_to_chunk, send_chunk},
					 .backlog_bytes = stream_backlog_bytes,
					 .only_pid = pid};
	stream->request = request;
	stream->chunk = evbuffer_new();
	stream->events = hold_open(connection);
	listener_limit_sending(bufferevent_getfd(stream->events),
			       node->config->reader_buffer_bytes);
	evhttp_connection_set_closecb(connection, stream_closed, stream);

	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	evhttp_add_header(headers, "Content-Type", "application/octet-stream");
	evhttp_add_header(headers, "Cache-Control", "no-store");
	evhttp_add_header(headers, "X-Accel-Buffering", "no"); /* for nginx */
	evhttp_send_reply_start(request, HTTP_OK, "OK");
	reader_join(&stream->reader, node);
}

/* Decoding is what brings the jobs' catalogs together in one. */
static void decode_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	decoder_feed(CONTAINER_OF(outlet, struct profile, reader.outlet)->decoder, bytes,
		     size_bytes, NULL);
}

static void flush_nothing(UNUSED struct outlet *outlet)
{
}

static size_t no_backlog(UNUSED struct reader *reader)
{
	return 0;
}

static struct sink *begin_channel(UNUSED struct decoder_client *client,
				  UNUSED const Gpusampd__Header *header)
{
	return NULL;
}

static void add_summary(struct decoder_client *client, const Gpusampd__Summary *summary)
{
	tally_add(CONTAINER_OF(client, struct profile, client)->tally, summary);
}

static void end_channel(UNUSED struct decoder_client *client, UNUSED struct sink *sink,
			UNUSED bool whole)
{
}

static void profile_free(struct profile *profile)
{
	reader_leave(&profile->reader);
	event_free(profile->timer);
	decoder_free(profile->decoder);
	tally_free(profile->tally);
	catalog_free(profile->catalog);
	free(profile->measure);
	free(profile);
}

static void profile_closed(UNUSED struct evhttp_connection *connection, void *context)
{
	struct profile *profile = context;

	release_request(profile->request);
	profile_free(profile);
}

static void send_profile(UNUSED int fd, UNUSED short what, void *context)
{
	struct profile *profile = context;
	struct evhttp_request *request = profile->request;
	struct report_options options = {.with_stacks = true};
	Gpusampd__Report *report = report_new(profile->catalog, profile->tally, &options);
	struct body body;

	profile->reader.node->views.pprof(body_open(&body), report, profile->measure,
					  profile->lines_in_names);
	report_free(report);
	profile_free(profile);
	evhttp_connection_set_closecb(evhttp_request_get_connection(request), NULL, NULL);
	/* hold_open() took away the time limit that an idle connection needs. */
	evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
	body_send(&body, request, "application/octet-stream");
}

void route_profile(struct node *node, struct evhttp_request *request, const struct evkeyvalq *query)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);
	const char *measure = evhttp_find_header(query, "measure");
	const char *lines = evhttp_find_header(query, "lines");
	int seconds = DEFAULT_PROFILE_S;
	pid_t pid = 0;

	if (!http_take_number(request, query, "seconds", LONGEST_PROFILE_S, &seconds) ||
	    !admit(node, request, query, &pid))
		return;

	struct profile *profile = xcalloc(1, sizeof(*profile));
	profile->reader = (struct reader){.outlet = {decode_record, flush_nothing},
					  .backlog_bytes = no_backlog,
					  .only_pid = pid};
	profile->client = (struct decoder_client){
		.begin = begin_channel, .summary = add_summary, .end = end_channel};
	profile->request = request;
	profile->catalog = catalog_new();
	profile->decoder = decoder_new(profile->catalog, &profile->client);
	profile->tally = tally_new();
	profile->measure = measure ? xstrdup(measure) : NULL;
	profile->lines_in_names = lines && !strcmp(lines, "1");
	profile->timer = evtimer_new(node->base, send_profile, profile);
	evtimer_add(profile->timer, &(struct timeval){.tv_sec = seconds});
	hold_open(connection);
	evhttp_connection_set_closecb(connection, profile_closed, profile);
	reader_join(&profile->reader, node);
}
