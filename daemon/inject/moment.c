// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/moment.h"

#include <linux/futex.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/base/text.h"

/* The rescue frames, dlopen(), lazy binding and an entry point take a fraction of this. */
#define STACK_NEEDED_BYTES (96 << 10)
#define STACK_SCAN_WORDS 8192
#define CALLER_SCAN_WORDS 32
#define FORK_SCAN_WORDS 512
/* The value that glibc's and jemalloc's locks wait on. */
#define LOCK_CONTENDED 2

/* Waits that the kernel resumes after a stop, and that glibc never makes with our locks held. */
static bool is_resumed_wait(long call)
{
	switch (call) {
#ifdef SYS_poll
	case SYS_poll:
	case SYS_select:
	case SYS_pause:
#endif
	case SYS_read:
	case SYS_ppoll:
	case SYS_pselect6:
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
	case SYS_futex:
	case SYS_wait4:
	case SYS_waitid:
	case SYS_rt_sigsuspend:
	case SYS_restart_syscall:
		return true;
	default:
		return false;
	}
}

/* As safe, but they may return EINTR after a stop, as they do after Ctrl-Z: see signal(7). */
static bool is_broken_wait(long call)
{
	switch (call) {
#ifdef SYS_epoll_wait
	case SYS_epoll_wait:
#endif
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
	case SYS_rt_sigtimedwait:
	case SYS_accept:
	case SYS_accept4:
	case SYS_recvfrom:
	case SYS_recvmsg:
		return true;
	default:
		return false;
	}
}

bool moment_allows_stop(const struct scene *scene, pid_t tid, bool choosy)
{
	char path[40];
	snprintf(path, sizeof(path), "task/%d/syscall", tid);
	AUTO_FREE char *text = target_read_proc(scene->target, path, NULL);
	if (!text || text_starts_with(text, "running"))
		return true;

	/* A stop would cut a blocked write short. These others block only for moments. */
	long call = strtol(text, NULL, 10);
	return call < 0 || call == SYS_clone || call == SYS_mmap || call == SYS_munmap ||
	       call == SYS_sched_yield || is_resumed_wait(call) ||
	       (!choosy && is_broken_wait(call));
}

bool moment_is_wait(const struct cpu_registers *registers)
{
	if (registers->call == SYS_futex)
		return (registers->arguments[1] & FUTEX_CMD_MASK) != FUTEX_WAKE;
	return registers->call == SYS_sched_yield || registers->call == SYS_nanosleep ||
	       registers->call == SYS_clock_nanosleep;
}

/* A system call by itself is no safe point: malloc() and the loader make them under their locks. */
static bool is_safe_call(const struct cpu_registers *registers)
{
	if (registers->call == SYS_sched_yield)
		return true;
	if (!registers->interrupted)
		return false;
	if (registers->call == SYS_futex &&
	    (registers->arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT)
		return (uint32_t)registers->arguments[2] != LOCK_CONTENDED;
	return is_resumed_wait(registers->call) || is_broken_wait(registers->call);
}

/* Only a stack that the kernel or glibc made has a known end. A coroutine's may be tiny. */
static const struct mapping *roomy_stack(const struct scene *scene,
					 const struct cpu_registers *registers)
{
	const struct mapping *stack = maps_at(scene->maps, registers->sp);
	if (!stack || !stack->writable)
		return NULL;

	if (!strcmp(stack->path, "[stack]")) {
		struct rlimit limit = {.rlim_cur = 8 << 20};
		prlimit(target_pid(scene->target), RLIMIT_STACK, NULL, &limit);
		return stack->end - registers->sp + STACK_NEEDED_BYTES < limit.rlim_cur ? stack
											: NULL;
	}

	/* glibc puts a thread's descriptor at the top of its stack. */
	bool is_own = !stack->path[0] || text_starts_with(stack->path, "[anon:");
	is_own &=
		registers->thread_pointer > registers->sp && registers->thread_pointer < stack->end;
	return is_own && registers->sp - stack->start > STACK_NEEDED_BYTES ? stack : NULL;
}

/* Allocators read the clock, yield and sleep while they hold locks. */
static bool called_by_allocator(const struct scene *scene, const uint64_t *words, size_t count)
{
	for (size_t i = 0; i < MIN(count, CALLER_SCAN_WORDS); i++) {
		const struct mapping *code = maps_at(scene->maps, words[i]);
		enum code_owner owner = code && code->executable
						? glibc_code_owner(&scene->glibc, code)
						: CODE_GLIBC;
		if (owner == CODE_ALLOCATOR || owner == CODE_OTHER)
			return owner == CODE_ALLOCATOR;
	}
	return false;
}

/* Stacks keep stale words, so a sign on one that could last for ever counts only while choosy. */
static const char *stack_objection(const struct scene *scene, const struct cpu_state *state,
				   const struct mapping *stack, enum code_owner owner)
{
	uint64_t words[STACK_SCAN_WORDS];
	uint64_t bottom = state->registers.sp & -sizeof(*words);
	size_t count = MIN((stack->end - bottom) / sizeof(*words), ARRAY_SIZE(words));
	if (pread(scene->memory_fd, words, count * sizeof(*words), bottom) !=
	    (ssize_t)(count * sizeof(*words)))
		return "being replaced by another program";

	const struct glibc *glibc = &scene->glibc;
	for (size_t i = 0; i < count; i++) {
		uint64_t mask;
		if (cpu_is_signal_frame(words + i, count - i, &glibc->stubs, &mask) &&
		    (scene->choosy || (state->signal_mask & ~mask)))
			return "in a signal handler";
		if (scene->choosy && i < FORK_SCAN_WORDS &&
		    words[i] - glibc->fork.address - 1 < glibc->fork.size_bytes - 1)
			return "forking";
	}
	if (owner != CODE_OTHER && (scene->choosy || !state->registers.interrupted) &&
	    called_by_allocator(scene, words, count))
		return "in its memory allocator";
	return NULL;
}

const char *moment_objection(const struct scene *scene, const struct cpu_state *state)
{
	const struct cpu_registers *registers = &state->registers;
	const struct mapping *code = maps_at(scene->maps, registers->pc);
	if (!code || !registers->thread_pointer)
		return "starting up";

	if (scene->library && mapping_same_file(code, scene->library))
		return "in the library itself";

	enum code_owner owner = glibc_code_owner(&scene->glibc, code);
	if (owner == CODE_ALLOCATOR)
		return "in its memory allocator";
	if (owner == CODE_GLIBC && !is_safe_call(registers))
		return "in the C library";
	if (!glibc_loader_is_idle(&scene->glibc, scene->memory_fd))
		return "loading a library";

	const struct mapping *stack = roomy_stack(scene, registers);
	return stack ? stack_objection(scene, state, stack, owner) : "short of stack";
}
