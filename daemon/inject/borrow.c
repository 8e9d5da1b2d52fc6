// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/borrow.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "daemon/base/clock.h"
#include "daemon/inject/hold.h"

#define CALL_TIMEOUT_NS (5 * SECOND)
/* A call that is silent for this long may be spinning on a lock of a thread that we hold. */
#define HOLD_TIMEOUT_NS (100 * MILLISECOND)
#define HOLD_LIMIT 100

/* What waitid() reports. Any other value is a signal that is about to be delivered. */
#define STOP_SYSTEM_CALL (SIGTRAP | 0x80)
#define IS_EVENT_STOP(stop) ((stop) >> 8 == PTRACE_EVENT_STOP)

/* Returns the kind of stop. Without WNOWAIT, our death would lose the signal being reported. */
static int await_stop(pid_t tid, int64_t deadline_ns)
{
	for (int64_t start_ns = monotonic_ns();;) {
		int64_t now_ns = monotonic_ns();
		siginfo_t info = {0};
		if (waitid(P_PID, tid, &info,
			   WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) < 0)
			return -ESRCH;
		if (info.si_pid)
			return info.si_code == CLD_TRAPPED ? info.si_status : -ESRCH;
		if (now_ns >= deadline_ns)
			return -ETIMEDOUT;
		nap(MIN(10 * MICROSECOND + (now_ns - start_ns) / 8, MILLISECOND));
	}
}

static int request(enum __ptrace_request what, pid_t tid, long data)
{
	return ptrace(what, tid, NULL, data) < 0 ? -errno : 0;
}

static int set_mask(pid_t tid, uint64_t mask)
{
	return ptrace(PTRACE_SETSIGMASK, tid, sizeof(mask), &mask) < 0 ? -errno : 0;
}

static int poke(const struct borrow *borrow, uint64_t address, const void *bytes, size_t size_bytes)
{
	ssize_t written = pwrite(borrow->scene->memory_fd, bytes, size_bytes, address);

	return written == (ssize_t)size_bytes ? 0 : -EFAULT;
}

int borrow_stop(struct borrow *borrow, int64_t deadline_ns)
{
	struct cpu_state *saved = &borrow->saved;
	int stop =
		request(PTRACE_INTERRUPT, borrow->tid, 0) ?: await_stop(borrow->tid, deadline_ns);
	if (stop < 0)
		return stop;
	if (!IS_EVENT_STOP(stop)) {
		borrow->signal = stop;
		return -EINTR;
	}
	if ((stop & 0xff) != SIGTRAP)
		return -EAGAIN;
	if (ptrace(PTRACE_GETSIGMASK, borrow->tid, sizeof(uint64_t), &saved->signal_mask) < 0)
		return -errno;
	return cpu_read_registers(borrow->tid, &saved->registers);
}

static int keep(struct borrow *borrow, int64_t offset, size_t size_bytes)
{
	struct cpu_kept *kept = &borrow->kept[borrow->kept_count++];

	*kept = (struct cpu_kept){borrow->saved.registers.thread_pointer + offset, 0, size_bytes};
	ssize_t got = pread(borrow->scene->memory_fd, &kept->value, size_bytes, kept->address);
	return got == (ssize_t)size_bytes ? 0 : -EFAULT;
}

int borrow_prepare(struct borrow *borrow)
{
	const struct glibc *glibc = &borrow->scene->glibc;
	int rc = cpu_read_vector(borrow->tid, &borrow->saved)
			 ?: keep(borrow, glibc->errno_offset, sizeof(int));
	if (!rc && glibc->dlerror_offset)
		rc = keep(borrow, glibc->dlerror_offset, sizeof(void *));
	if (rc < 0)
		return rc;

	borrow->text_address = cpu_free_stack(&borrow->saved.registers) - BORROW_TEXT_LIMIT;
	cpu_build_rescue(&borrow->saved, &glibc->stubs, borrow->kept, borrow->kept_count,
			 borrow->text_address, &borrow->rescue);
	return poke(borrow, borrow->rescue.address, borrow->rescue.bytes,
		    borrow->rescue.size_bytes);
}

uint64_t borrow_text(struct borrow *borrow, const char *text)
{
	size_t size = strlen(text) + 1;

	if (size > BORROW_TEXT_LIMIT || poke(borrow, borrow->text_address, text, size) < 0)
		return 0;
	return borrow->text_address;
}

/* The registers come first: from then on the rescue undoes the rest. */
static int divert(struct borrow *borrow, struct borrow_call call)
{
	struct cpu_registers registers = borrow->saved.registers;
	cpu_aim_at_call(&registers, &borrow->rescue, call.function, call.first, call.second);
	int rc = cpu_write_registers(borrow->tid, &registers);
	if (rc < 0 || borrow->diverted)
		return rc;

	/* Out of sight of our dlopen(), a message that the thread is about to use is not freed. */
	borrow->diverted = true;
	for (size_t i = 0; i < borrow->kept_count; i++)
		poke(borrow, borrow->kept[i].address, &(uint64_t){0}, borrow->kept[i].size_bytes);
	return set_mask(borrow->tid, UINT64_MAX);
}

static int await_stop_in_call(struct borrow *borrow, struct hold *hold, int64_t deadline_ns)
{
	if (hold->active) {
		int stop = await_stop(borrow->tid, monotonic_ns() + HOLD_TIMEOUT_NS);
		if (stop != -ETIMEDOUT)
			return stop;
		hold_end(hold);
	}
	return await_stop(borrow->tid, deadline_ns);
}

/*
 * A held thread may own a lock that the call needs, so the others run while the call waits. That
 * is safe, as dlopen() meets each of its locks before it changes anything.
 */
static int follow_call(struct borrow *borrow, struct hold *hold, int holds_left, int *ret_value)
{
	int64_t deadline_ns = monotonic_ns() + CALL_TIMEOUT_NS;
	bool waiting = false;

	for (int signal = 0; monotonic_ns() < deadline_ns;) {
		if (waiting)
			hold_end(hold);
		else if (!hold->active && holds_left-- > 0)
			hold_begin(hold);

		int stop = request(PTRACE_SYSCALL, borrow->tid, signal)
				   ?: await_stop_in_call(borrow, hold, deadline_ns);
		if (stop < 0)
			return stop;

		/* A job that is stopped meanwhile stops this thread too, when we detach. */
		signal = stop == SIGSTOP ? SIGSTOP : 0;
		if (signal || IS_EVENT_STOP(stop))
			continue;
		/* All other signals are blocked, so the call itself raised this one. */
		if (stop != STOP_SYSTEM_CALL)
			return -EFAULT;

		struct cpu_registers registers;
		int rc = cpu_read_registers(borrow->tid, &registers);
		if (rc < 0 || cpu_call_returned(&registers, &borrow->scene->glibc.stubs,
						&borrow->rescue, ret_value))
			return rc;
		waiting = registers.entering && moment_is_wait(&registers);
	}
	return -ETIMEDOUT;
}

/*
 * Another thread may have entered the loader since the moment was judged. A constructor there that
 * wants a lock of the borrowed thread's, such as the GIL, would wait for us as we wait for it.
 */
static int hold_at_idle_loader(struct hold *hold)
{
	hold_begin(hold);
	return glibc_loader_is_idle(&hold->scene->glibc, hold->scene->memory_fd) ? 0 : -EDEADLK;
}

int borrow_call(struct borrow *borrow, struct borrow_call call, int *ret_value)
{
	struct hold hold = {.scene = borrow->scene, .except_tid = borrow->tid};
	int rc = call.alone ? hold_at_idle_loader(&hold) : 0;

	rc = rc ?: divert(borrow, call)
		?: follow_call(borrow, &hold, call.alone ? HOLD_LIMIT : 0, ret_value);
	hold_end(&hold);
	return rc;
}

int borrow_errno(const struct borrow *borrow)
{
	int value = 0;
	ssize_t got =
		pread(borrow->scene->memory_fd, &value, sizeof(value), borrow->kept[0].address);

	return got == sizeof(value) && value > 0 && value < 4096 ? value : EIO;
}

/*
 * Brings the thread to the kind of stop that we found it in, within signal delivery. From there
 * the kernel itself restarts the interrupted system call, with the time that it had left.
 */
static int park(struct borrow *borrow)
{
	struct cpu_registers registers = borrow->saved.registers;
	cpu_aim_at_rescue(&registers, &borrow->scene->glibc.stubs, &borrow->rescue);

	int stop = cpu_write_registers(borrow->tid, &registers)
			   ?: request(PTRACE_INTERRUPT, borrow->tid, 0)
			   ?: request(PTRACE_CONT, borrow->tid, 0)
			   ?: await_stop(borrow->tid, monotonic_ns() + CALL_TIMEOUT_NS);
	if (stop < 0)
		return stop;
	return IS_EVENT_STOP(stop) ? 0 : -EINTR;
}

/* The registers come last: until then the rescue would do the same. */
static int restore(struct borrow *borrow)
{
	int rc = park(borrow);

	for (size_t i = 0; !rc && i < borrow->kept_count; i++)
		rc = poke(borrow, borrow->kept[i].address, &borrow->kept[i].value,
			  borrow->kept[i].size_bytes);
	rc = rc ?: cpu_write_vector(borrow->tid, &borrow->saved)
		?: set_mask(borrow->tid, borrow->saved.signal_mask)
		?: cpu_write_registers(borrow->tid, &borrow->saved.registers);
	if (rc < 0)
		return rc;

	/* Left on the stack, the frames could later be taken for a running signal handler's. */
	memset(borrow->rescue.bytes, 0, borrow->rescue.size_bytes);
	return poke(borrow, borrow->rescue.address, borrow->rescue.bytes,
		    borrow->rescue.size_bytes);
}

int borrow_give_back(struct borrow *borrow)
{
	int rc = borrow->diverted ? restore(borrow) : 0;

	return rc ?: request(PTRACE_DETACH, borrow->tid, borrow->signal);
}
