// SPDX-License-Identifier: Apache-2.0
/*
 * A signal that was sent to the whole process group, as Ctrl-C is, has reached the command already,
 * and a second SIGINT would interrupt its clean-up. The siginfo does not say whom a kill() was
 * aimed at, so an idle witness process in the same group is asked whether it got the signal too.
 * The kernel signals the youngest member of a group first, so by then it has.
 */
#include "cli/record/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/base/cleanup.h"

enum {
	WITNESS_PATIENCE_MS = 1000
};

static const int forwarded[] = {SIGHUP,	 SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1,
				SIGUSR2, SIGALRM, SIGWINCH, SIGCONT, SIGPWR};

static volatile sig_atomic_t command_pid;
static volatile sig_atomic_t witness_fd = -1;
static pid_t witness_pid;

/* Runs with every signal blocked, until gpusampd has gone. */
static _Noreturn void witness(int fd)
{
	unsigned char number;

	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		if (stream != fd)
			close(stream);
	/* Whoever signals gpusampd by name means the command, and must not hit the witness. */
	prctl(PR_SET_NAME, "signal-witness");
	while (read(fd, &number, 1) == 1) {
		sigset_t wanted;

		sigemptyset(&wanted);
		sigaddset(&wanted, number);

		bool seen = sigtimedwait(&wanted, NULL, &(struct timespec){0}) == number;
		if (write(fd, &seen, 1) != 1)
			break;
	}
	_exit(0);
}

static void start_witness(void)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	witness_pid = fork();
	if (witness_pid == 0) {
		close(ends[0]);
		witness(ends[1]);
	}
	close(ends[1]);
	witness_fd = ends[0];
}

static void stop_witness(void)
{
	if (witness_pid <= 0)
		return;
	kill(witness_pid, SIGKILL);
	waitpid(witness_pid, NULL, 0);
}

static bool was_sent_to_group(const siginfo_t *info)
{
	struct pollfd reply = {.fd = witness_fd, .events = POLLIN};
	unsigned char number = info->si_signo;
	bool seen;

	if (send(reply.fd, &number, 1, MSG_NOSIGNAL) == 1 &&
	    poll(&reply, 1, WITNESS_PATIENCE_MS) == 1 && read(reply.fd, &seen, 1) == 1)
		return seen;

	/* A late answer would be taken for the next one. The terminal's signals can still be told.
	 */
	witness_fd = -1;
	return info->si_code == SI_KERNEL;
}

static void forward(int number, siginfo_t *info, UNUSED void *context)
{
	int saved_errno = errno;
	pid_t pid = command_pid;

	if (pid > 0) {
		bool has_it = was_sent_to_group(info) && getpgid(pid) == getpgrp();

		if (!has_it && info->si_pid != pid)
			kill(pid, number);
	}
	errno = saved_errno;
}

static void wake_up(UNUSED int number)
{
}

/* Without SA_RESTART, so that a wait for the reader of a FIFO ends with the command. */
static void install_handlers(void)
{
	struct sigaction action = {.sa_sigaction = forward, .sa_flags = SA_SIGINFO};

	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++)
		sigaction(forwarded[i], &action, NULL);
	for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
		sigaction(number, &action, NULL);
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = wake_up, .sa_flags = SA_NOCLDSTOP},
		  NULL);
}

static int execute(const struct child_options *options)
{
	if (options->stdout_to_stderr)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	execvpe(options->argv[0], options->argv, options->environment);
	return -errno;
}

static int explain(const char *command, int rc, struct error *err)
{
	error_set(err, rc, "cannot run %s", command);
	if (rc == -ENOENT)
		return error_hint(err, rc, "check its spelling and PATH, or give its full path");
	return error_hint(err, rc,
			  "give a program that you may execute, as in: -- python train.py");
}

int child_become(const struct child_options *options, struct error *err)
{
	return explain(options->argv[0], execute(options), err);
}

int child_failure_status(int rc)
{
	return rc == -ENOENT ? 127 : 126;
}

/* Called with every signal blocked. The command gets @mask. */
static int spawn(const struct child_options *options, const sigset_t *mask)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;

	/* While SIGCHLD is ignored, the kernel throws the exit status away. */
	sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
	AUTO_CLOSE int failure_fd = ends[0];
	pid_t pid = fork();
	int rc = pid < 0 ? -errno : 0;

	if (pid == 0) {
		signal(SIGCHLD, inherited);
		sigprocmask(SIG_SETMASK, mask, NULL);
		rc = execute(options);
		_exit(write(ends[1], &rc, sizeof(rc)) == sizeof(rc) ? 0 : child_failure_status(rc));
	}
	close(ends[1]);
	if (pid > 0 && read(failure_fd, &rc, sizeof(rc)) == sizeof(rc))
		waitpid(pid, NULL, 0);
	return rc < 0 ? rc : pid;
}

int child_start(const struct child_options *options, pid_t *ret_pid, struct error *err)
{
	sigset_t all, mask;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &mask);

	int pid = spawn(options, &mask);
	if (pid > 0) {
		command_pid = pid;
		start_witness();
		install_handlers();
	}
	sigprocmask(SIG_SETMASK, &mask, NULL);
	if (pid < 0)
		return explain(options->argv[0], pid, err);
	*ret_pid = pid;
	return 0;
}

/* Leaves the command a zombie, so that its PID is not reused while signals may be sent to it. */
static bool peek_at_end(int flags, siginfo_t *info)
{
	info->si_pid = 0;
	return TEMP_FAILURE_RETRY(waitid(P_PID, command_pid, info, WEXITED | WNOWAIT | flags)) <
		       0 ||
	       info->si_pid != 0;
}

bool child_has_ended(void)
{
	siginfo_t info;

	return peek_at_end(WNOHANG, &info);
}

static void die_of(int number)
{
	sigset_t only;

	/* Our core file would replace the command's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
}

int child_finish(void)
{
	siginfo_t info = {.si_code = CLD_EXITED, .si_status = EXIT_FAILURE};
	pid_t pid = command_pid;

	peek_at_end(0, &info);
	command_pid = 0;
	waitpid(pid, NULL, 0);
	stop_witness();
	if (info.si_code == CLD_EXITED)
		return info.si_status;

	die_of(info.si_status);
	return 128 + info.si_status;
}
