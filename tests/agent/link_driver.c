/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Lets the end-to-end tests steer a link and see each event, which no report shows.
 *
 *   link-driver record|standby   prints a launch's environment, and keeps it until its input ends
 *   link-driver wake|inject PID  prints events as JSON lines; its input is one letter a command:
 *                                Trace, Pause, Release, Sample stacks, Mark this moment,
 *                                Quietly count events from now on
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/link/launch.h"
#include "daemon/link/link.h"

#define DRAIN_PERIOD_MS 5

static struct catalog *catalog;
static int64_t horizon_ns;
static bool quiet;
static uint64_t counts[EVENT_KINDS];

static void print_text(const char *text)
{
	putchar('"');
	for (; *text; text++) {
		if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
			printf("\\u%04x", *text);
		else
			putchar(*text);
	}
	putchar('"');
}

static void print_field(const char *key, const char *text)
{
	printf(",\"%s\":", key);
	print_text(text);
}

static void print_stack(uint32_t stack)
{
	printf(",\"stack\":[");
	for (uint32_t at = stack; at; at = catalog->stacks.items[at].parent) {
		const struct frame *frame = catalog_top(catalog, at);

		printf("%s{\"line\":%u", at == stack ? "" : ",", frame->line);
		print_field("file", catalog_text(catalog, frame->file));
		print_field("function", catalog_text(catalog, frame->function));
		putchar('}');
	}
	putchar(']');
}

static void print_event(UNUSED struct sink *sink, const struct event *event)
{
	const struct device *device = &catalog->devices.items[event->device];

	counts[event->kind]++;
	if (quiet && event->kind != EVENT_LOSS)
		return;

	printf("{\"kind\":%d,\"type\":%d,\"flags\":%d,\"start\":%" PRId64 ",\"end\":%" PRId64
	       ",\"horizon\":%" PRId64 ",\"amount\":%" PRIu64
	       ",\"correlation\":%u,\"alias\":%u,\"stream\":%u,\"event\":%u",
	       event->kind, event->type, event->flags, event->start_ns, event->end_ns, horizon_ns,
	       event->amount, event->correlation, event->alias, event->stream, event->cuda_event);
	print_field("name", catalog_text(catalog, event->name));
	print_field("device", catalog_text(catalog, device->name));
	print_field("uuid", catalog_text(catalog, device->uuid));
	if (event_owner_is_thread(event->kind)) {
		const struct thread *thread = &catalog->threads.items[event->owner];

		printf(",\"tid\":%" PRId64, thread->tid);
		print_field("thread", catalog_text(catalog, thread->name));
	}
	print_stack(event->stack);
	puts("}");
}

static void print_status(UNUSED void *context, const struct link_status *status)
{
	static const char *const names[] = {
		[LINK_IDLE] = "idle",	  [LINK_WAITING_FOR_CUDA] = "waiting",
		[LINK_ACTIVE] = "active", [LINK_STOPPING] = "stopping",
		[LINK_TAKEN] = "taken",	  [LINK_FAILED] = "failed",
		[LINK_EXITED] = "exited",
	};

	printf("{\"state\":\"%s\",\"since\":%" PRId64, names[status->state], status->since_ns);
	print_field("reason", status->reason);
	puts("}");
}

static void steer(struct link *link)
{
	static const char modes[] = {[LINK_RELEASE] = 'R', [LINK_PAUSE] = 'P', [LINK_TRACE] = 'T'};
	struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
	bool asked = false;

	while (link_status(link)->state != LINK_EXITED) {
		char command = 0;

		if (poll(&input, 1, DRAIN_PERIOD_MS) > 0 && read(input.fd, &command, 1) != 1)
			return;

		const char *mode = memchr(modes, command, sizeof(modes));
		if (mode) {
			link_request(link, mode - modes);
			asked = true;
		}
		quiet |= command == 'Q';
		if (command == 'S')
			link_poll_stacks(link, 2 * MILLISECOND);
		horizon_ns = link_drain(link);
		if (command == 'M')
			printf("{\"state\":\"marked\",\"horizon\":%" PRId64 ",\"calls\":%" PRIu64
			       ",\"links\":%" PRIu64 "}\n",
			       horizon_ns, counts[EVENT_CALL], counts[EVENT_LINK]);
		if (asked && link_settled(link)) {
			puts("{\"state\":\"settled\"}");
			asked = false;
		}
		fflush(stdout);
	}
}

static int refuse(const struct error *err)
{
	printf("{\"state\":\"refused\"");
	print_field("reason", err->message);
	puts("}");
	return 1;
}

static int attach(pid_t pid, bool may_inject)
{
	AUTO(catalog_free) struct catalog *owned = catalog = catalog_new();
	AUTO(link_close) struct link *link = NULL;
	struct sink sink = {print_event};
	struct error err = {0};
	struct link_options options = {
		.pid = pid,
		.catalog = catalog,
		.process = catalog_process(catalog, (struct process){.pid = pid}),
		.sink = &sink,
		.may_inject = may_inject,
		.changed = print_status,
	};

	if (link_open(&options, &link, &err) < 0)
		return refuse(&err);
	puts("{\"state\":\"open\"}");
	steer(link);
	return 0;
}

static int hold_launch(bool record)
{
	AUTO(launch_free) struct launch *launch = NULL;
	struct error err = {0};

	if (launch_prepare(record, &launch, &err) < 0)
		return refuse(&err);
	printf("{\"state\":\"prepared\",\"environment\":[");
	for (char *const *entry = launch_environment(launch); *entry; entry++) {
		print_text(*entry);
		fputs(entry[1] ? "," : "", stdout);
	}
	puts("]}");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 3)
		return attach((pid_t)strtol(argv[2], NULL, 10), strcmp(argv[1], "inject") == 0);
	return argc == 2 ? hold_launch(strcmp(argv[1], "record") == 0) : 2;
}
