// SPDX-License-Identifier: Apache-2.0
/*
 * Makes up the recording of a training loop and writes it to the standard output, much faster than
 * real time. No job and no GPU is behind it.
 *
 * Usage: export-recording SECONDS KERNELS_A_STEP full|no-inject|cpu-only|summaries
 *
 * In a step, the layers launch 40 ms of work and train.py:30 waits for it. Every 50th step also
 * sleeps for 100 ms at train.py:40. Steps vary by up to 2 ms.
 */
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/stream/recorder.h"

#define LAYER_FILES 40
#define FILE_LINES 400
#define WORK_NS (40 * MILLISECOND)
#define LAUNCH_NS (5 * MICROSECOND)

struct job {
	struct catalog *catalog;
	struct sink *sink;
	enum level level;
	uint32_t process, thread, device, correlation;
	int64_t now_ns, device_free_ns;
};

static uint32_t call_from(struct job *job, uint32_t caller, const char *file, uint32_t line,
			  const char *function)
{
	struct frame frame = {catalog_string(job->catalog, file),
			      catalog_string(job->catalog, function), line, FRAME_PYTHON};

	for (uint32_t at = 1;
	     file[1] == 'j' && at <= FILE_LINES && !catalog_source(job->catalog, frame.file, at);
	     at++) {
		AUTO_FREE char *text =
			xasprintf("    hidden = self.part_%u_%u(hidden, mask)", frame.file, at);

		catalog_add_source(job->catalog, frame.file, at, text, strlen(text));
	}
	return catalog_stack(job->catalog, caller, catalog_frame(job->catalog, frame));
}

static uint32_t loop_line(struct job *job, uint32_t line)
{
	return call_from(job, 0, "/job/train.py", line, "<module>");
}

static uint32_t layer_stack(struct job *job, uint32_t layer)
{
	AUTO_FREE char *file = xasprintf("/job/layer_%u.py", layer % LAYER_FILES);
	uint32_t stack = loop_line(job, layer ? 20 : 10);

	stack = call_from(job, stack, file, 1 + layer * 7 % FILE_LINES, "Layer.forward");
	for (uint32_t depth = 1; depth <= 12; depth++)
		stack = call_from(job, stack, "/lib/site-packages/torch/nn/modules/module.py",
				  depth, "Module._call_impl");
	return stack;
}

static void put(struct job *job, struct event event, int64_t length_ns)
{
	event.start_ns = job->now_ns;
	event.end_ns = job->now_ns += length_ns;
	event.owner = event_owner_is_thread(event.kind) ? job->thread : job->process;
	if (event.kind != EVENT_CALL || job->level != LEVEL_CPU_ONLY)
		sink_put(job->sink, &event);
}

static void launch(struct job *job, uint32_t stack, int64_t work_ns)
{
	struct event kernel = {
		.kind = EVENT_OPERATION,
		.start_ns = MAX(job->now_ns + 2 * LAUNCH_NS, job->device_free_ns),
		.owner = job->process,
		.device = job->device,
		.name = catalog_string(job->catalog, "layer_kernel"),
		.correlation = ++job->correlation,
		.stream = 7,
	};

	job->device_free_ns = kernel.end_ns = kernel.start_ns + work_ns;
	if (job->level != LEVEL_FULL)
		return;
	put(job,
	    (struct event){.kind = EVENT_CALL,
			   .type = CALL_LAUNCH,
			   .stack = stack,
			   .name = catalog_string(job->catalog, "cudaLaunchKernel"),
			   .correlation = kernel.correlation,
			   .stream = 1},
	    LAUNCH_NS);
	sink_put(job->sink, &kernel);
}

static void step(struct job *job, long number, const uint32_t *stacks, long kernels)
{
	for (long i = 0; i < kernels; i++)
		launch(job, stacks[i], WORK_NS / kernels);
	put(job,
	    (struct event){.kind = EVENT_CALL,
			   .type = CALL_STREAM_SYNC,
			   .stack = loop_line(job, 30),
			   .name = catalog_string(job->catalog, "cudaStreamSynchronize"),
			   .correlation = ++job->correlation,
			   .stream = 1},
	    MAX(0, job->device_free_ns - job->now_ns) + LAUNCH_NS);
	job->now_ns += LAUNCH_NS;
	put(job,
	    (struct event){
		    .kind = EVENT_SAMPLE, .stack = loop_line(job, 35), .amount = MILLISECOND},
	    MILLISECOND + number * 7919 % 2000 * MICROSECOND);
	if (number % 50 == 49) {
		put(job,
		    (struct event){
			    .kind = EVENT_STATE, .type = HOST_SLEEP, .stack = loop_line(job, 40)},
		    100 * MILLISECOND);
		put(job, (struct event){.kind = EVENT_STATE, .type = HOST_CPU}, LAUNCH_NS);
	}
	put(job, (struct event){.kind = EVENT_HORIZON}, 0);
}

static void train(struct job *job, int64_t length_ns, long kernels)
{
	AUTO_FREE uint32_t *stacks = xcalloc(kernels, sizeof(*stacks));
	int64_t end_ns = job->now_ns + length_ns;

	for (long i = 0; i < kernels; i++)
		stacks[i] = layer_stack(job, i);
	put(job, (struct event){.kind = EVENT_COVERAGE, .type = job->level}, 0);
	put(job, (struct event){.kind = EVENT_STATE, .type = HOST_CPU}, LAUNCH_NS);
	for (long number = 0; job->now_ns < end_ns; number++)
		step(job, number, stacks, kernels);
	put(job, (struct event){.kind = EVENT_COVERAGE, .type = LEVEL_NONE}, 0);
}

int main(int argc, char **argv)
{
	if (argc != 4 || strtol(argv[2], NULL, 10) < 1) {
		fputs("usage: export-recording SECONDS KERNELS_A_STEP LEVEL\n", stderr);
		return 2;
	}

	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	struct recording_writer *writer = recording_writer_new(STDOUT_FILENO);
	struct recorder_options options = {.outlet = recording_writer_outlet(writer),
					   .summaries_only = !strcmp(argv[3], "summaries")};
	struct recorder *recorder = recorder_new(catalog, &options);
	struct job job = {catalog, recorder_sink(recorder), LEVEL_FULL, .now_ns = SECOND};

	for (enum level level = LEVEL_CPU_ONLY; level < LEVELS; level++)
		if (!strcmp(argv[3], level_name(level)))
			job.level = level;
	job.process = catalog_process(
		catalog, (struct process){.pid = 1,
					  .rank = -1,
					  .program = catalog_string(catalog, "train.py")});
	job.thread = catalog_thread(catalog, job.process, 1, "python");
	if (job.level == LEVEL_FULL)
		job.device = catalog_device(catalog, job.process, 0, NULL, "Made-up GPU");
	train(&job, strtol(argv[1], NULL, 10) * SECOND, strtol(argv[2], NULL, 10));
	recorder_finish(recorder);

	int rc = recording_writer_status(writer);
	recorder_free(recorder);
	recording_writer_free(writer);
	return rc < 0;
}
