// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/control.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <sys/queue.h>

#include "daemon/base/text.h"
#include "daemon/service/access.h"
#include "daemon/service/archive.h"
#include "daemon/service/attachment.h"
#include "daemon/service/history.h"
#include "daemon/service/listener.h"
#include "daemon/target/procfs.h"

#define REQUEST_LIMIT_BYTES 1024
#define REQUEST_PATIENCE_S 10
#define SENDING_PATIENCE_S 60
#define CLIENTS_PER_USER 16
#define ATTACHMENTS_PER_USER 2
#define ATTACHMENT_LIMIT 8
#define LONGEST_TIME_NS (86400 * SECOND * 365)

struct client {
	struct control *control;
	struct bufferevent *events;
	struct ucred peer;
	struct attachment *attachment;
	struct archive archive;
	size_t next_file;
	bool sending_history;
	bool finished; /* it is dropped once all has been sent */
	LIST_ENTRY(client) link;
};

struct control {
	struct node *node;
	struct evconnlistener *listener;
	LIST_HEAD(, client) clients;
};

static void drop(struct client *client)
{
	attachment_free(client->attachment);
	archive_free(&client->archive);
	bufferevent_free(client->events);
	LIST_REMOVE(client, link);
	free(client);
}

static struct evbuffer *output_of(const struct client *client)
{
	return bufferevent_get_output(client->events);
}

static void refuse(struct client *client, struct error *err)
{
	text_make_printable(err->message);
	text_make_printable(err->hint);
	evbuffer_add_printf(output_of(client), "no\t%s\t%s\n", err->message, err->hint);
	bufferevent_disable(client->events, EV_READ);
	client->finished = true;
}

/* One file at a time, by sendfile(), so that a large history takes no memory. */
static void send_next_file(struct client *client)
{
	while (client->next_file < client->archive.files.count) {
		const struct archive_file *file = &client->archive.files.items[client->next_file++];
		bool wanted = file->size_bytes && access_allows(client->peer.uid, file->owner);
		int fd = wanted ? open(file->path, O_RDONLY | O_CLOEXEC) : -1;

		if (fd < 0)
			continue;
		evbuffer_add_printf(output_of(client), "%" PRId64 "\n", file->size_bytes);
		client->finished =
			evbuffer_add_file(output_of(client), fd, 0, file->size_bytes) < 0;
		return;
	}
	evbuffer_add_printf(output_of(client), "0\n");
	client->finished = true;
}

static int begin_history(struct client *client, const int64_t *numbers, struct error *err)
{
	struct history *history = client->control->node->history;

	history_flush(history, client->peer.uid);
	int rc = archive_list(&client->archive, history_folder(history), numbers[0], numbers[1]);
	if (rc < 0)
		return error_set(err, rc, "the service cannot read its history");
	bufferevent_disable(client->events, EV_READ);
	client->sending_history = true;
	return 0;
}

static int check_room(const struct client *client, struct error *err)
{
	const struct client *other;
	int all = 0, own = 0;

	LIST_FOREACH(other, &client->control->clients, link)
	{
		all += other->attachment != NULL;
		own += other->attachment && other->peer.uid == client->peer.uid;
	}
	if (all < ATTACHMENT_LIMIT && own < ATTACHMENTS_PER_USER)
		return 0;
	error_say(err, 0, "the service runs at most %d attachments, and %d for one user",
		  ATTACHMENT_LIMIT, ATTACHMENTS_PER_USER);
	return error_hint(err, -EBUSY, "wait for one to end; one attach can take several PIDs");
}

static int check_namespace(const struct client *client, struct error *err)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/pid", client->peer.pid);
	AUTO_CLOSE int own_fd = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);

	if (procfs_same_file(own_fd, path))
		return 0;
	error_say(err, 0, "the service numbers processes differently from this container");
	return error_hint(err, -EINVAL, "run gpusampd attach on the host");
}

static int begin_attach(struct client *client, const int64_t *numbers, size_t count,
			struct error *err)
{
	struct attach_request request = {
		.peer = client->peer,
		.delay_ns = MIN(numbers[0], LONGEST_TIME_NS),
		.duration_ns = MIN(numbers[1], LONGEST_TIME_NS),
		.no_inject = !numbers[2],
		.max_overhead = numbers[3] ? MIN(MAX(numbers[3] / 1e6, 0.001), 1) : 0};

	for (size_t i = 4; i < count; i++)
		request.pids[request.pid_count++] = (pid_t)MIN(numbers[i], INT32_MAX);

	int rc = check_room(client, err) ?: check_namespace(client, err);
	return rc
		       ?: attachment_new(client->control->node, &request, output_of(client),
					 &client->attachment, err);
}

/* Returns how many there are, or 0 if @text is not just numbers with a space before each. */
static size_t parse_numbers(const char *text, int64_t *numbers, size_t room)
{
	size_t count = 0;

	for (size_t digits; *text; text += 1 + digits) {
		digits = strspn(text + 1, "0123456789");
		if (*text != ' ' || !digits || count == room)
			return 0;
		numbers[count++] = strtoll(text + 1, NULL, 10);
	}
	return count;
}

static int begin_request(struct client *client, const char *line, struct error *err)
{
	int64_t numbers[4 + CONTROL_PID_LIMIT];
	size_t count = parse_numbers(line + strcspn(line, " "), numbers, ARRAY_SIZE(numbers));

	if (text_starts_with(line, "history ") && count == 2)
		return begin_history(client, numbers, err);
	if (text_starts_with(line, "attach ") && count > 4)
		return begin_attach(client, numbers, count, err);
	error_say(err, 0, "the service does not understand the request");
	return error_hint(err, -EINVAL, "use the gpusampd of its version, " GPUSAMPD_VERSION);
}

static void take_input(struct bufferevent *events, void *context)
{
	struct client *client = context;
	struct evbuffer *input = bufferevent_get_input(events);
	struct error err = {0};

	/* All that may follow a request to attach is the end of the input. */
	if (client->attachment) {
		drop(client);
		return;
	}

	AUTO_FREE char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_LF);
	if (!line && evbuffer_get_length(input) < REQUEST_LIMIT_BYTES)
		return;
	bufferevent_set_timeouts(events, NULL, &(struct timeval){.tv_sec = SENDING_PATIENCE_S});

	int rc = line ? begin_request(client, line, &err)
		      : error_say(&err, -EMSGSIZE, "the request is longer than %d bytes",
				  REQUEST_LIMIT_BYTES);
	if (rc < 0)
		refuse(client, &err);
	else
		evbuffer_add_printf(output_of(client), "ok\n");
}

static void all_sent(UNUSED struct bufferevent *events, void *context)
{
	struct client *client = context;

	if (client->finished)
		drop(client);
	else if (client->sending_history)
		send_next_file(client);
}

static void take_trouble(UNUSED struct bufferevent *events, short what, void *context)
{
	struct client *client = context;

	if (client->attachment && what == (BEV_EVENT_READING | BEV_EVENT_EOF))
		attachment_stop(client->attachment);
	else
		drop(client);
}

static int count_clients(const struct control *control, uid_t uid)
{
	const struct client *client;
	int count = 0;

	LIST_FOREACH(client, &control->clients, link)
	count += client->peer.uid == uid;
	return count;
}

static void accept_client(UNUSED struct evconnlistener *listener, int fd,
			  UNUSED struct sockaddr *address, UNUSED int address_bytes, void *context)
{
	struct control *control = context;
	struct ucred peer;
	socklen_t size_bytes = sizeof(peer);
	struct bufferevent *events = NULL;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size_bytes) == 0 &&
	    count_clients(control, peer.uid) < CLIENTS_PER_USER)
		events = bufferevent_socket_new(control->node->base, fd, BEV_OPT_CLOSE_ON_FREE);
	if (!events) {
		close(fd);
		return;
	}

	struct client *client = xcalloc(1, sizeof(*client));
	*client = (struct client){.control = control, .events = events, .peer = peer};
	LIST_INSERT_HEAD(&control->clients, client, link);
	bufferevent_setcb(events, take_input, all_sent, take_trouble, client);
	bufferevent_setwatermark(events, EV_READ, 0, REQUEST_LIMIT_BYTES);
	bufferevent_set_timeouts(events, &(struct timeval){.tv_sec = REQUEST_PATIENCE_S}, NULL);
	/* libevent's default of 16 kB a turn would not keep up with a busy job's events. */
	bufferevent_set_max_single_write(events, 1 << 20);
	bufferevent_enable(events, EV_READ);
}

int control_open(struct node *node, struct control **ret_control, struct error *err)
{
	AUTO_FREE struct control *control = xcalloc(1, sizeof(*control));
	AUTO_FREE char *path = xasprintf("%s" CONTROL_SUFFIX, node->config->socket);
	int rc = listener_open_unix(node->base, path, &control->listener, err);

	if (rc < 0)
		return rc;
	control->node = node;
	evconnlistener_set_cb(control->listener, accept_client, control);
	*ret_control = MOVE(control);
	return 0;
}

void control_close(struct control *control)
{
	if (!control)
		return;
	for (struct client *next, *at = LIST_FIRST(&control->clients); at; at = next) {
		next = LIST_NEXT(at, link);
		drop(at);
	}
	listener_close_unix(control->listener);
	free(control);
}

static bool poll_client(struct client *client, bool stopping)
{
	struct error err = {0};

	if (stopping)
		attachment_stop(client->attachment);

	int rc = attachment_poll(client->attachment, &err);
	if (rc > 0)
		return true;
	if (rc < 0)
		refuse(client, &err);
	bufferevent_disable(client->events, EV_READ);
	client->finished = true;
	attachment_free(MOVE(client->attachment));
	malloc_trim(0);
	return false;
}

bool control_poll(struct control *control, bool stopping)
{
	struct client *client;
	bool busy = false;

	LIST_FOREACH(client, &control->clients, link)
	if (client->attachment)
		busy |= poll_client(client, stopping);
	return busy;
}

bool control_is_attaching(const struct control *control, uid_t uid)
{
	const struct client *client;

	LIST_FOREACH(client, &control->clients, link)
	if (client->attachment && client->peer.uid == uid)
		return true;
	return false;
}
