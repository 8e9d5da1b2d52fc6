// SPDX-License-Identifier: Apache-2.0
/*
 * A process to inject into, in one awkward state: `patient STATE`. It prints "ready", stays in
 * that state until a line comes on standard input (SIGTERM for a state that spins), prints "whole"
 * or "harmed", and then waits for the end of its input.
 */
#include "tests/stress/patient.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "daemon/base/macros.h"

static volatile sig_atomic_t done, harmed;
static struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};

static void say(const char *line)
{
	if (write(STDOUT_FILENO, line, strlen(line)) < 0)
		_exit(1);
}

static void finish(UNUSED int number)
{
	done = true;
}

static bool in_read(void)
{
	char byte;

	say("ready\n");
	return read(STDIN_FILENO, &byte, 1) == 1;
}

/* A timed wait, which the kernel resumes from a record of its own. */
static bool in_poll(void)
{
	say("ready\n");
	return poll(&input, 1, 1000000) == 1;
}

/* The mask that counts is the one from before the call. */
static bool in_ppoll(void)
{
	sigset_t none;

	sigemptyset(&none);
	say("ready\n");
	return ppoll(&input, 1, NULL, &none) == 1;
}

static bool in_epoll(void)
{
	struct epoll_event event = {.events = EPOLLIN};
	int fd = epoll_create1(0), count;

	epoll_ctl(fd, EPOLL_CTL_ADD, STDIN_FILENO, &event);
	say("ready\n");
	while ((count = epoll_wait(fd, &event, 1, -1)) < 0 && errno == EINTR)
		errno = EXDEV;
	return count == 1;
}

/* A stop would make this write return early. */
static bool in_write(void)
{
	static char lines[1 << 20];

	memset(lines, '.', sizeof(lines));
	lines[sizeof(lines) - 1] = '\n';
	say("ready\n");
	return write(STDOUT_FILENO, lines, sizeof(lines)) == sizeof(lines);
}

static bool in_registers(void)
{
	say("ready\n");
	return spin_on_registers(&done);
}

static bool in_vdso(void)
{
	say("ready\n");
	for (struct timespec now; !done;)
		clock_gettime(CLOCK_MONOTONIC, &now);
	return true;
}

static bool in_yield(void)
{
	say("ready\n");
	while (!done)
		sched_yield();
	return true;
}

static void *idle(void *unused)
{
	/* A second thread makes malloc() take its locks. Waiting for one, it is never borrowed. */
	flockfile(stderr);
	return unused;
}

/* Mostly inside malloc(), and often in the system calls that it makes under its lock. */
static bool in_malloc(void)
{
	pthread_t thread;
	flockfile(stderr);
	pthread_create(&thread, NULL, idle, NULL);

	say("ready\n");
	for (unsigned int size = 0; !done; size = (size + 4099) % 120000) {
		void *volatile blocks[4];
		for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
			blocks[i] = malloc(size + 1);
		for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
			free(blocks[i]);
		/* The only safe moment. */
		for (volatile int i = 0; i < 200; i++)
			;
	}
	errno = EXDEV;
	return true;
}

static void wait_inside(void)
{
	harmed = !in_read();
}

static void handle_slowly(UNUSED int number)
{
	wait_inside();
}

static bool in_handler(void)
{
	signal(SIGUSR2, handle_slowly);
	return !raise(SIGUSR2);
}

static int visit_slowly(UNUSED struct dl_phdr_info *info, UNUSED size_t size, UNUSED void *context)
{
	return in_read() ? 1 : -1;
}

static bool in_loader(void)
{
	return dl_iterate_phdr(visit_slowly, NULL) == 1;
}

static bool in_coroutine(void)
{
	static char stack[16384];
	ucontext_t outer, inner;

	getcontext(&inner);
	inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
	inner.uc_link = &outer;
	makecontext(&inner, wait_inside, 0);
	return !swapcontext(&outer, &inner);
}

#ifndef WITHOUT_LIBDL
/* Between a failed dlsym() and the dlerror() that explains it. */
static bool in_dlerror(void)
{
	void *found = dlsym(RTLD_DEFAULT, "no_such_symbol");
	errno = EXDEV;
	bool whole = !found && in_read();
	const char *message = dlerror();

	errno = EXDEV;
	return whole && message && strstr(message, "no_such_symbol");
}

static void *fork_again_and_again(void *unused)
{
	while (!done) {
		pid_t child = fork();
		if (child == 0) {
			/* A child that has inherited a busy loader hangs or aborts here. */
			alarm(60);
			_exit(!dlopen("libm.so.6", RTLD_NOW));
		}
		int status = -1;
		waitpid(child, &status, 0);
		harmed |= status != 0;
	}
	return unused;
}

static bool in_forks(void)
{
	pthread_t threads[2];
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_create(&threads[i], NULL, fork_again_and_again, NULL);

	bool whole = in_read();
	done = true;
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	return whole;
}
#endif

static bool install_filter(int call, uint32_t verdict)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, verdict),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {ARRAY_SIZE(steps), steps};

	return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static bool in_fatal_filter(void)
{
	return install_filter(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS) && in_read();
}

static bool in_failing_filter(void)
{
	return install_filter(SYS_memfd_create, SECCOMP_RET_ERRNO | EPERM) && in_read();
}

/* Kills for the call number that tracers use to skip a call. */
static bool in_other_filter(void)
{
	return install_filter(-1, SECCOMP_RET_KILL_PROCESS) && in_read();
}

/* Runs @state with an errno, a signal mask and an alternate stack that must all survive it. */
static bool survives(bool (*state)(void))
{
	static char spare[65536];
	stack_t stack = {.ss_sp = spare, .ss_size = sizeof(spare)};
	sigset_t mask;

	sigaltstack(&stack, NULL);
	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR1);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	signal(SIGTERM, finish);
	errno = EXDEV;

	bool whole = state() && errno == EXDEV && !harmed;
	sigprocmask(SIG_SETMASK, NULL, &mask);
	sigaltstack(NULL, &stack);
	return whole && sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGHUP) &&
	       stack.ss_sp == spare;
}

int main(int argc, char **argv)
{
	/* clang-format off */
#define STATE(name) {#name, in_##name}
	static const struct {
		const char *name;
		bool (*run)(void);
	} states[] = {
		STATE(read), STATE(poll), STATE(ppoll), STATE(epoll), STATE(write), STATE(registers),
		STATE(vdso), STATE(yield), STATE(malloc), STATE(handler), STATE(loader),
		STATE(coroutine), STATE(fatal_filter), STATE(failing_filter), STATE(other_filter),
#ifndef WITHOUT_LIBDL
		STATE(dlerror), STATE(forks),
#endif
	};
	/* clang-format on */

	/* `patient filtered COMMAND...` runs the command under a filter, as a container would. */
	if (argc > 2 && !strcmp(argv[1], "filtered") &&
	    install_filter(SYS_process_vm_readv, SECCOMP_RET_ERRNO | EPERM))
		execvp(argv[2], argv + 2);

	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(states); i++) {
		if (strcmp(argv[1], states[i].name) != 0)
			continue;
		say(survives(states[i].run) ? "state: whole\n" : "state: harmed\n");
		for (char byte; read(STDIN_FILENO, &byte, 1) != 0;)
			;
		return 0;
	}
	fputs("patient: no such state\n", stderr);
	return 2;
}
