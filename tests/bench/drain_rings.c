// SPDX-License-Identifier: Apache-2.0
/*
 * Takes the records of made-up jobs down the daemon's path, at the pace of a session but with no
 * waiting: ring, translator, analysis, encoder, zstd and a file. It prints, as JSON, what went in
 * and the CPU time of that path. Making the records up is not part of that time.
 *
 * Usage: drain-rings PROCESSES EVENTS FILE
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/link/translator.h"
#include "daemon/session/session.h"
#include "daemon/stream/recorder.h"
#include "tests/bench/made_up_job.h"

#define START_NS SECOND
#define DRAINS_PER_HORIZON 10

struct source {
	struct catalog *catalog;
	uint32_t process;
	struct made_up_job *job;
	struct made_up_output *output;
	struct ring_reader reader;
	struct translator *translator;
};

struct pipeline {
	struct sink *sink;
	VEC(struct source) sources;
	int64_t now_ns, cpu_ns;
	uint64_t events, operations;
};

static uint32_t find_thread(void *context, uint32_t tid, const char *name)
{
	struct source *source = context;

	return catalog_thread(source->catalog, source->process, tid, name);
}

static void ignore_closing(UNUSED void *context)
{
}

static void ignore_change(UNUSED void *context, UNUSED const struct link_status *status)
{
}

static void open_source(struct source *source, struct catalog *catalog, struct sink *sink, int rank)
{
	struct process process = {.pid = 1000 + 10 * rank,
				  .rank = rank,
				  .program = catalog_string(catalog, "train.py")};

	source->catalog = catalog;
	source->process = catalog_process(catalog, process);
	source->job = made_up_job_new(process.pid, START_NS);
	source->output = made_up_job_run(source->job, START_NS);
	source->reader = (struct ring_reader){source->output->ring, RING_BYTES, 0};
	source->translator = translator_new(&(struct translator_options){
		.catalog = catalog,
		.process = source->process,
		.sink = sink,
		.owner = MADE_UP_OWNER,
		.find_thread = find_thread,
		.closing = ignore_closing,
		.changed = ignore_change,
		.context = source,
	});
}

static void cover(struct pipeline *pipeline, enum level level)
{
	vec_foreach(source, &pipeline->sources)
		sink_put(pipeline->sink, &(struct event){.kind = EVENT_COVERAGE,
							 .type = level,
							 .owner = source->process,
							 .start_ns = pipeline->now_ns});
}

static void drain_source(struct pipeline *pipeline, struct source *source)
{
	static struct ring_record record;

	translator_set_time(source->translator, pipeline->now_ns);
	while (ring_next(&source->reader, source->output->head, false, &record) == RING_RECORD)
		translator_put(source->translator, &record);
	translator_report_losses(source->translator);

	vec_foreach(state, &source->output->states) {
		state->owner = find_thread(source, state->owner, NULL);
		sink_put(pipeline->sink, state);
	}
	source->output->states.count = 0;
}

static void drain(struct pipeline *pipeline, bool with_horizon)
{
	pipeline->cpu_ns -= clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	pipeline->events = pipeline->operations = 0;
	vec_foreach(source, &pipeline->sources) {
		drain_source(pipeline, source);
		pipeline->events += source->output->events;
		pipeline->operations += source->output->operations;
	}
	if (with_horizon)
		sink_put(pipeline->sink,
			 &(struct event){.kind = EVENT_HORIZON, .start_ns = pipeline->now_ns});
	pipeline->cpu_ns += clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static void run(struct pipeline *pipeline, uint64_t events)
{
	cover(pipeline, LEVEL_FULL);
	for (uint64_t drains = 1; pipeline->events < events; drains++) {
		pipeline->now_ns += SESSION_POLL_MS * MILLISECOND;
		vec_foreach(source, &pipeline->sources)
			made_up_job_run(source->job, pipeline->now_ns);
		drain(pipeline, drains % DRAINS_PER_HORIZON == 0);
	}
	vec_foreach(source, &pipeline->sources) {
		int64_t end_ns = made_up_job_stop(source->job);

		pipeline->now_ns = MAX(pipeline->now_ns, end_ns);
	}
	cover(pipeline, LEVEL_NONE);
	drain(pipeline, true);
}

int main(int argc, char **argv)
{
	long processes = argc == 4 ? strtol(argv[1], NULL, 10) : 0;
	if (processes < 1) {
		fputs("usage: drain-rings PROCESSES EVENTS FILE\n", stderr);
		return 2;
	}

	AUTO_CLOSE int fd = open(argv[3], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0) {
		perror(argv[3]);
		return 1;
	}

	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	struct recording_writer *writer = recording_writer_new(fd);
	struct recorder_options options = {.outlet = recording_writer_outlet(writer)};
	struct recorder *recorder = recorder_new(catalog, &options);
	struct pipeline pipeline = {.sink = recorder_sink(recorder), .now_ns = START_NS};

	vec_at(&pipeline.sources, processes - 1);
	for (int rank = 0; rank < processes; rank++)
		open_source(&pipeline.sources.items[rank], catalog, pipeline.sink, rank);
	run(&pipeline, strtoull(argv[2], NULL, 10));
	pipeline.cpu_ns -= clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	recorder_finish(recorder);
	pipeline.cpu_ns += clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	printf("{\"events\": %" PRIu64 ", \"operations\": %" PRIu64 ", \"job_ns\": %" PRId64
	       ", \"cpu_ns\": %" PRId64 "}\n",
	       pipeline.events, pipeline.operations, pipeline.now_ns - START_NS, pipeline.cpu_ns);

	int rc = recording_writer_status(writer);
	vec_foreach(source, &pipeline.sources) {
		translator_free(source->translator);
		made_up_job_free(source->job);
	}
	vec_free(&pipeline.sources);
	recorder_free(recorder);
	recording_writer_free(writer);
	return rc < 0;
}
