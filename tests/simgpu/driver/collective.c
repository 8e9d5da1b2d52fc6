/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Collectives between processes that share the file SIMGPU_COLLECTIVE. A kernel whose name begins
 * with "nccl" starts like any other, and its own time counts from when the last rank's has started.
 * That is not known at the launch, which returns at once. So the next call that needs the timeline
 * first waits for the other ranks, which is exact when that call would wait for the kernel anyway.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define MAX_RANKS 64
#define POLL_NS 100000
#define PATIENCE_NS 120000000000

/* A rank can be one collective ahead of another and no more, so two start times are enough. */
struct seat {
	_Atomic uint64_t joined;
	uint64_t start_ns[2];
};

static struct seat *seats;
static long rank, ranks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	_Atomic bool is_open;
	struct sim_call call; /* a copy, for the tracer */
	uint32_t call_id, after_id;
	uint64_t submit_ns;
	CUstream stream;
	struct sim_op op;
} pending;

static long read_number(const char *name, long least, long most)
{
	const char *text = getenv(name);
	char *end = NULL;
	long number = text ? strtol(text, &end, 10) : 0;

	if (!text || end == text || *end || number < least || number > most)
		sim_abort("SIMGPU_COLLECTIVE needs %s, from %ld to %ld", name, least, most);
	return number;
}

static void take_seat(void)
{
	const char *path = getenv("SIMGPU_COLLECTIVE");
	if (!path || !*path)
		return;

	ranks = read_number("WORLD_SIZE", 1, MAX_RANKS);
	rank = read_number("RANK", 0, ranks - 1);

	size_t size_bytes = MAX_RANKS * sizeof(*seats);
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0)
		sim_abort("cannot make %s: %m", path);
	seats = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (seats == MAP_FAILED)
		sim_abort("cannot map %s: %m", path);
	close(fd);
	if (seats[rank].joined)
		sim_abort("rank %ld has used %s before; give each job a new file", rank, path);
}

static uint64_t wait_for_last_start(void)
{
	uint64_t number = seats[rank].joined, last_ns = 0;

	for (long other = 0; other < ranks; other++) {
		for (uint64_t since_ns = sim_now_ns(); seats[other].joined < number;) {
			if (sim_now_ns() - since_ns > PATIENCE_NS)
				sim_abort("rank %ld never joined collective %lu", other, number);
			call_wait_until(sim_now_ns() + POLL_NS, false);
		}
		last_ns = max_u64(last_ns, seats[other].start_ns[number % 2]);
	}
	return last_ns;
}

static void settle_locked(void)
{
	if (!pending.is_open)
		return;

	struct sim_op *op = &pending.op;
	op->end_ns = wait_for_last_start() + op->duration_ns;
	op->duration_ns = op->end_ns - op->start_ns;

	driver_lock();
	uint32_t id = log_op(op, pending.call_id, pending.submit_ns, pending.after_id);
	stream_push(pending.stream, (struct point){op->end_ns, id});
	driver_unlock();
	pending.is_open = false;

	const struct sim_tracer *watcher = tracer();
	if (watcher)
		watcher->operation(&pending.call, op);
}

void collective_settle(void)
{
	if (!pending.is_open)
		return;

	pthread_mutex_lock(&lock);
	settle_locked();
	pthread_mutex_unlock(&lock);
}

static void join(const struct sim_call *call, CUstream stream, const struct sim_op *op)
{
	driver_lock();
	stream_wait_for_room(call, stream);
	struct point after = stream_frontier(stream, call->start_ns);
	contents_note_kernel();
	driver_unlock();

	pending.call = *call;
	pending.call.outer = NULL;
	pending.call_id = call_id(call);
	pending.after_id = after.id;
	pending.submit_ns = sim_now_ns();
	pending.stream = stream;
	pending.op = *op;
	pending.op.device = stream->context->device;
	pending.op.stream_id = stream->id;
	pending.op.start_ns =
		max_u64(pending.submit_ns + LAUNCH_LATENCY_NS, after.end_ns + QUEUED_GAP_NS);
	pending.is_open = true;

	seats[rank].start_ns[(seats[rank].joined + 1) % 2] = pending.op.start_ns;
	seats[rank].joined++;
	sim_spin_until(pending.submit_ns + LAUNCH_CALL_NS);
}

bool collective_launch(const struct sim_call *call, CUstream stream, const struct sim_op *op)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (strncmp(op->name, "nccl", 4) != 0)
		return false;
	pthread_once(&once, take_seat);
	if (!seats)
		return false;
	if (stream->capture)
		sim_abort("a collective in a graph is not simulated");

	pthread_mutex_lock(&lock);
	settle_locked();
	join(call, stream, op);
	pthread_mutex_unlock(&lock);
	return true;
}
