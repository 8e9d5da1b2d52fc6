// SPDX-License-Identifier: Apache-2.0
#include "tests/bench/made_up_job.h"

#include <stdio.h>

#include "daemon/base/clock.h"

#define FORWARD_LAUNCHES 400
#define BACKWARD_LAUNCHES 800
#define OPTIMIZER_LAUNCHES 100
#define LAUNCHES_PER_BUCKET 100
#define KERNEL_NAMES 80
#define DEPTH 40
#define SAMPLE_PERIOD_NS MILLISECOND
#define FLUSH_PERIOD_NS (50 * MILLISECOND)
#define TICKS_AT_ZERO UINT64_C(1800000000000000000)

/* The code objects. Each layer's follows these. */
enum code {
	CODE_TRAIN = 1,
	CODE_MODULE,
	CODE_BACKWARD,
	CODE_OPTIMIZER,
	CODE_FIRST_LAYER
};

/* The keys of the stacks, which are also lines of train.py. */
enum site {
	SITE_UPLOAD = 1,
	SITE_BACKWARD,
	SITE_READ,
	SITE_FORWARD,
	SITE_OPTIMIZER = SITE_FORWARD + FORWARD_LAUNCHES,
	SITES = SITE_OPTIMIZER + OPTIMIZER_LAUNCHES
};

enum queue {
	QUEUE_COMPUTE,
	QUEUE_REDUCE,
	QUEUES
};

struct made_up_job {
	struct made_up_output output;
	uint32_t pid, tid, correlation, position;
	uint64_t random;
	int64_t now_ns, sampled_ns, flushed_ns, free_ns[QUEUES];
	VEC(struct record_operation) operations;
	VEC(struct record_link) links;
	struct {
		uint16_t launch, copy, sync, record, wait;
	} rows;
};

static uint16_t row_of(const char *function)
{
	static const char *const names[] = {
#define CALL(domain, name, ...) #name,
#include "daemon/agent/calls.def"
#undef CALL
	};
	uint16_t row = 0;

	while (strcmp(names[row], function) != 0)
		row++;
	return row;
}

/* Within a quarter of @usual_ns. */
static int64_t about(struct made_up_job *job, int64_t usual_ns)
{
	job->random = job->random * 6364136223846793005 + 1442695040888963407;
	return usual_ns * 3 / 4 + (int64_t)((job->random >> 32) * (usual_ns / 2) >> 32);
}

static void *reserve(struct made_up_job *job, enum record_kind kind, uint32_t body_bytes)
{
	struct made_up_output *output = &job->output;
	uint32_t left_bytes = RING_BYTES - output->head % RING_BYTES;

	if (left_bytes < record_span(body_bytes))
		reserve(job, RECORD_PADDING, left_bytes - sizeof(uint64_t));

	uint64_t *word = (uint64_t *)(output->ring + output->head % RING_BYTES);

	*word = record_word(output->head, kind, body_bytes);
	output->head += record_span(body_bytes);
	output->events += kind >= RECORD_CALL;
	return word + 1;
}

#define PUT(job, kind, type, ...)                                                                  \
	(*(struct type *)reserve(job, kind, sizeof(struct type)) = (struct type){__VA_ARGS__})

static void define_name(struct made_up_job *job, uint64_t key, const char *text)
{
	struct record_name *name = reserve(job, RECORD_NAME, sizeof(*name) + strlen(text));

	name->key = key;
	mempcpy(name->text, text, strlen(text));
}

/* In Python 3.10's line table, with one instruction a line. */
static void define_code(struct made_up_job *job, uint64_t address, const char *file,
			const char *function)
{
	struct record_code head = {.address = address,
				   .file_bytes = strlen(file),
				   .name_bytes = strlen(function),
				   .table_bytes = 2 * SITES,
				   .file_width = 1,
				   .name_width = 1,
				   .python_minor = 10};
	uint8_t *at = reserve(job, RECORD_CODE,
			      sizeof(head) + head.file_bytes + head.name_bytes + head.table_bytes);

	at = mempcpy(at, &head, sizeof(head));
	at = mempcpy(at, file, head.file_bytes);
	at = mempcpy(at, function, head.name_bytes);
	for (int line = 0; line < SITES; line++)
		at = mempcpy(at, "\2\1", 2);
}

/* train.py's @line, then the frames of nn.Module, then @inner. */
static void define_stack(struct made_up_job *job, uint32_t site, uint32_t line, uint32_t depth,
			 struct python_frame inner)
{
	struct record_stack *stack =
		reserve(job, RECORD_STACK, sizeof(*stack) + depth * sizeof(inner));

	*stack = (struct record_stack){.key = site};
	stack->frames[0] = inner;
	for (uint32_t i = 1; i < depth; i++)
		stack->frames[i] = (struct python_frame){CODE_MODULE, 0, 2 * i};
	stack->frames[depth - 1] = (struct python_frame){CODE_TRAIN, 0, 2 * line};
}

static void define_program(struct made_up_job *job)
{
	char text[160];

	define_name(job, KERNEL_NAMES + 1, "ncclDevKernel_AllReduce_Sum_f32_RING_LL");
	for (int name = 1; name <= KERNEL_NAMES; name++) {
		snprintf(text, sizeof(text),
			 "void at::native::vectorized_elementwise_kernel<4, Functor%d<float>>(int)",
			 name);
		define_name(job, name, text);
	}

	define_code(job, CODE_TRAIN, "/job/train.py", "train");
	define_code(job, CODE_MODULE, "/lib/site-packages/torch/nn/modules/module.py",
		    "_call_impl");
	define_code(job, CODE_BACKWARD, "/lib/site-packages/torch/_tensor.py", "backward");
	define_code(job, CODE_OPTIMIZER, "/lib/site-packages/torch/optim/optimizer.py", "wrapper");
	define_stack(job, SITE_UPLOAD, SITE_UPLOAD, 1, (struct python_frame){0});
	define_stack(job, SITE_READ, SITE_READ, 1, (struct python_frame){0});
	define_stack(job, SITE_BACKWARD, SITE_BACKWARD, 2,
		     (struct python_frame){.code = CODE_BACKWARD});
	for (uint32_t i = 0; i < FORWARD_LAUNCHES; i++) {
		uint32_t layer = CODE_FIRST_LAYER + i / 20;

		snprintf(text, sizeof(text), "/job/layer_%u.py", layer);
		if (i % 20 == 0)
			define_code(job, layer, text, "forward");
		define_stack(job, SITE_FORWARD + i, SITE_FORWARD, DEPTH,
			     (struct python_frame){layer, 0, 2 * (i % 20)});
	}
	for (uint32_t i = 0; i < OPTIMIZER_LAUNCHES; i++)
		define_stack(job, SITE_OPTIMIZER + i, SITE_OPTIMIZER, 2,
			     (struct python_frame){CODE_OPTIMIZER, 0, 2 * i});
}

static void flush(struct made_up_job *job)
{
	size_t kept = 0;

	job->flushed_ns = job->now_ns;
	PUT(job, RECORD_CLOCK, record_clock, job->now_ns, TICKS_AT_ZERO + job->now_ns);
	vec_foreach(operation, &job->operations) {
		if (operation->end > TICKS_AT_ZERO + job->now_ns) {
			job->operations.items[kept++] = *operation;
			continue;
		}
		memcpy(reserve(job, RECORD_OPERATION, sizeof(*operation)), operation,
		       sizeof(*operation));
		job->output.operations++;
	}
	job->operations.count = kept;
	vec_foreach(link, &job->links)
		memcpy(reserve(job, RECORD_LINK, sizeof(*link)), link, sizeof(*link));
	job->links.count = 0;
}

struct made_up_job *made_up_job_new(uint32_t pid, int64_t start_ns)
{
	struct made_up_job *job = xcalloc(1, sizeof(*job));

	job->output.ring = xcalloc(1, RING_BYTES);
	job->random = job->tid = job->pid = pid;
	job->now_ns = job->sampled_ns = start_ns;
	job->rows.launch = row_of("cudaLaunchKernel");
	job->rows.copy = row_of("cudaMemcpyAsync");
	job->rows.sync = row_of("cudaStreamSynchronize");
	job->rows.record = row_of("cudaEventRecord");
	job->rows.wait = row_of("cudaStreamWaitEvent");

	PUT(job, RECORD_HELLO, record_hello, .owner = MADE_UP_OWNER);
	PUT(job, RECORD_STATE, record_state, .time_ns = start_ns, .state = AGENT_ACTIVE);
	PUT(job, RECORD_DEVICE, record_device, .name = "Made-up GPU");
	PUT(job, RECORD_THREAD, record_thread, pid, 1, "python");
	PUT(job, RECORD_THREAD, record_thread, pid + 1, 2, "pt_autograd_0");
	define_program(job);
	flush(job);
	return job;
}

void made_up_job_free(struct made_up_job *job)
{
	free(job->output.ring);
	vec_free(&job->output.states);
	vec_free(&job->operations);
	vec_free(&job->links);
	free(job);
}

static void sample(struct made_up_job *job, uint32_t tid, uint32_t site, int64_t time_ns)
{
	PUT(job, RECORD_SAMPLE, record_sample, time_ns, site, SAMPLE_PERIOD_NS, tid, HOST_CPU);
}

static void enter_state(struct made_up_job *job, uint32_t tid, enum host_state state)
{
	vec_push(&job->output.states, (struct event){.kind = EVENT_STATE,
						     .type = state,
						     .owner = tid,
						     .start_ns = job->now_ns});
	job->output.events++;
	job->now_ns += about(job, 2 * MICROSECOND);
}

static void hand_over(struct made_up_job *job, uint32_t tid)
{
	enter_state(job, job->tid, HOST_LOCK);
	enter_state(job, tid, HOST_RUN_QUEUE);
	enter_state(job, tid, HOST_CPU);
	job->tid = tid;
}

/* Makes a call that returns no sooner than @until_ns, and goes on to where the next begins. */
static void call(struct made_up_job *job, struct record_call record, enum queue queue,
		 int64_t until_ns)
{
	record.start_ns = job->now_ns;
	record.end_ns = MAX(job->now_ns, until_ns) + about(job, 4 * MICROSECOND);
	record.stream = queue == QUEUE_COMPUTE ? STREAM_LEGACY : 0x7f0000001000;
	record.tid = job->tid;
	record.context = 1;
	record.correlation = job->correlation;
	memcpy(reserve(job, RECORD_CALL, sizeof(record)), &record, sizeof(record));

	job->now_ns = record.end_ns + about(job, 12 * MICROSECOND);
	for (; job->sampled_ns < job->now_ns; job->sampled_ns += about(job, SAMPLE_PERIOD_NS))
		sample(job, job->tid, record.stack, job->sampled_ns);
}

/* Getters take correlation ids too, and leave no record. */
static uint32_t next_correlation(struct made_up_job *job)
{
	return job->correlation += about(job, 12);
}

static void enqueue(struct made_up_job *job, struct record_operation operation, enum queue queue,
		    int64_t usual_ns)
{
	int64_t start_ns = MAX(job->now_ns + about(job, 8 * MICROSECOND),
			       job->free_ns[queue] + about(job, MICROSECOND));

	job->free_ns[queue] = start_ns + about(job, usual_ns);
	operation.start = TICKS_AT_ZERO + start_ns;
	operation.end = TICKS_AT_ZERO + job->free_ns[queue];
	operation.context = 1;
	operation.stream = 7 + queue;
	operation.correlation = next_correlation(job);
	vec_push(&job->operations, operation);
}

static void launch(struct made_up_job *job, uint32_t site)
{
	uint32_t name = 1 + job->position * 7 % KERNEL_NAMES;

	enqueue(job, (struct record_operation){.name = name}, QUEUE_COMPUTE,
		(name % 10 ? 2 + name % 7 : 60) * MICROSECOND);
	call(job, (struct record_call){.function = job->rows.launch, .stack = site}, QUEUE_COMPUTE,
	     0);
}

/* A call of which CUPTI gives a link. */
static void synchronise(struct made_up_job *job, struct record_call record, enum queue queue,
			int64_t until_ns)
{
	vec_push(&job->links,
		 (struct record_link){TICKS_AT_ZERO + job->now_ns, next_correlation(job), 1,
				      7 + queue, record.argument ?: NO_ID});
	call(job, record, queue, until_ns);
}

static void copy(struct made_up_job *job, uint32_t site, enum operation_type type, uint64_t bytes)
{
	enqueue(job,
		(struct record_operation){.type = type, .flags = FLAG_PAGEABLE, .bytes = bytes},
		QUEUE_COMPUTE, 2 * MICROSECOND + (int64_t)bytes / 10);
	call(job,
	     (struct record_call){.function = job->rows.copy,
				  .stack = site,
				  .argument = bytes,
				  .flags = type == OPERATION_UPLOAD ? FLAG_UPLOAD : FLAG_DOWNLOAD},
	     QUEUE_COMPUTE, job->free_ns[QUEUE_COMPUTE]);
	synchronise(job, (struct record_call){.function = job->rows.sync, .stack = site},
		    QUEUE_COMPUTE, 0);
}

static void make_wait(struct made_up_job *job, enum queue waiter, enum queue awaited)
{
	struct record_call record = {.function = job->rows.record, .argument = 1 + job->position};

	synchronise(job, record, awaited, 0);
	record.function = job->rows.wait;
	synchronise(job, record, waiter, 0);
	job->free_ns[waiter] = MAX(job->free_ns[waiter], job->free_ns[awaited]);
}

static void go_backward(struct made_up_job *job, uint32_t done)
{
	if (done == 0) {
		sample(job, job->pid, SITE_BACKWARD, job->now_ns);
		hand_over(job, job->pid + 1);
	}
	launch(job, 0);
	if ((done + 1) % LAUNCHES_PER_BUCKET == 0) {
		make_wait(job, QUEUE_REDUCE, QUEUE_COMPUTE);
		enqueue(job, (struct record_operation){.name = KERNEL_NAMES + 1}, QUEUE_REDUCE,
			500 * MICROSECOND);
		call(job, (struct record_call){.function = job->rows.launch}, QUEUE_REDUCE, 0);
	}
	if (done + 1 == BACKWARD_LAUNCHES) {
		make_wait(job, QUEUE_COMPUTE, QUEUE_REDUCE);
		hand_over(job, job->pid);
	}
}

static void go_on(struct made_up_job *job)
{
	uint32_t at = job->position;

	if (at == 0)
		copy(job, SITE_UPLOAD, OPERATION_UPLOAD, 1 << 20);
	if (at % 50 == 25) {
		enter_state(job, job->tid, HOST_GIL);
		enter_state(job, job->tid, HOST_CPU);
	}

	if (at < FORWARD_LAUNCHES)
		launch(job, SITE_FORWARD + at);
	else if (at < FORWARD_LAUNCHES + BACKWARD_LAUNCHES)
		go_backward(job, at - FORWARD_LAUNCHES);
	else
		launch(job, SITE_OPTIMIZER + at - FORWARD_LAUNCHES - BACKWARD_LAUNCHES);

	job->position = (at + 1) % (FORWARD_LAUNCHES + BACKWARD_LAUNCHES + OPTIMIZER_LAUNCHES);
	if (job->position == 0)
		copy(job, SITE_READ, OPERATION_DOWNLOAD, 4);
}

struct made_up_output *made_up_job_run(struct made_up_job *job, int64_t until_ns)
{
	while (job->now_ns < until_ns) {
		go_on(job);
		if (job->now_ns - job->flushed_ns >= FLUSH_PERIOD_NS)
			flush(job);
	}
	return &job->output;
}

int64_t made_up_job_stop(struct made_up_job *job)
{
	job->now_ns =
		MAX(job->now_ns, MAX(job->free_ns[QUEUE_COMPUTE], job->free_ns[QUEUE_REDUCE]));
	flush(job);
	return job->now_ns;
}
