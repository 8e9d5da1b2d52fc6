/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Usage: sampler-events ebpf|polling|probes PID. Prints a sampler's events, which no report shows
 * whole, as lines of tab-separated fields until the process exits or the input ends. A line of
 * input names a file to print from the process's linecache.
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/sampler/sampler.h"
#include "daemon/target/target.h"

struct printer {
	struct sink sink;
	struct catalog *catalog;
	size_t printed_stacks;
};

static void print_new_stacks(struct printer *printer)
{
	const struct catalog *catalog = printer->catalog;

	for (; printer->printed_stacks < catalog->stacks.count; printer->printed_stacks++) {
		const struct frame *frame = catalog_top(catalog, printer->printed_stacks);

		printf("stack\t%zu\t%u\t%u\t%s\t%u\t%s\n", printer->printed_stacks,
		       catalog->stacks.items[printer->printed_stacks].parent, frame->kind,
		       catalog_text(catalog, frame->file), frame->line,
		       catalog_text(catalog, frame->function));
	}
}

static void print_event(struct sink *sink, const struct event *event)
{
	struct printer *printer = CONTAINER_OF(sink, struct printer, sink);
	const struct catalog *catalog = printer->catalog;
	const struct thread *thread =
		&catalog->threads.items[event_owner_is_thread(event->kind) ? event->owner : 0];

	print_new_stacks(printer);
	printf("event\t%u\t%u\t%u\t%" PRId64 "\t%" PRId64 "\t%" PRIu64 "\t%" PRId64
	       "\t%u\t%s\t%s\n",
	       event->kind, event->type, event->flags, event->start_ns, event->end_ns,
	       event->amount, thread->tid, event->stack, catalog_text(catalog, thread->name),
	       catalog_text(catalog, event->name));
}

static bool answer(const struct python_interpreter *python)
{
	char file[256];

	if (!fgets(file, sizeof(file), stdin))
		return false;
	file[strcspn(file, "\n")] = '\0';

	AUTO_FREE char *text = python_cached_source(python, file);

	for (char *at = text; at && (at = strchr(at, '\n'));)
		*at = '\t';
	printf("source\t%s\n", text ?: "(none)");
	return true;
}

static int sample(const char *method, pid_t pid, struct error *err)
{
	struct sampler_options options = {
		strcmp(method, "polling") ? SAMPLER_EBPF : SAMPLER_POLLING, 0};
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(target_free) struct target *target = NULL;
	AUTO(sampler_free) struct sampler *sampler = NULL;
	struct printer printer = {{print_event}, catalog, 1};
	uint32_t id = catalog_process(catalog, (struct process){.pid = pid});
	struct sampler_process *process = NULL;
	struct python_interpreter python;
	int rc = python_interpreter_find(pid, &python, err);

	rc = rc ?: target_open(pid, &target, err);
	rc = rc ?: sampler_open(&options, &sampler, err);
	rc = rc ?: sampler_add(sampler, &python, catalog, id, &printer.sink, &process, err);
	if (!rc && !strcmp(method, "probes"))
		rc = sampler_probe_calls(sampler, process, true, err);
	if (rc)
		return rc;
	printf("started\t%s\n", python.version);
	for (bool more = true; more && target_alive(target);) {
		struct pollfd fds[] = {{sampler_fd(sampler), POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};

		fflush(stdout);
		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[1].revents)
			more = answer(&python);
		printf("complete\t%" PRId64 "\n", sampler_drain(sampler));
	}
	sampler_remove(sampler, process);
	return 0;
}

int main(int argc, char **argv)
{
	struct error err = {0};

	if (argc != 3)
		return 2;

	int rc = sample(argv[1], strtol(argv[2], NULL, 10), &err);

	if (rc)
		printf("failed\t%d\t%s\t%s\n", -rc, err.message, err.hint);
	return rc != 0;
}
