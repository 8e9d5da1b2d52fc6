// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "daemon/base/vec.h"
#include "daemon/inject/cpu.h"
#include "daemon/target/procfs.h"

#define STEP_LIMIT 100000

/* clang-format off */
#define CALL(name) {SYS_##name, #name}

/* What the injector, dlopen(), malloc() and pthread_create() call, and the agent's own needs. */
static const struct {
	uint32_t number;
	const char *name;
} needed[] = {
	CALL(memfd_create), CALL(openat), CALL(read), CALL(pread64), CALL(fstat), CALL(newfstatat),
	CALL(close), CALL(mmap), CALL(mprotect), CALL(munmap), CALL(madvise), CALL(brk),
	CALL(futex), CALL(getpid), CALL(gettid), CALL(rt_sigreturn), CALL(rt_sigprocmask),
	CALL(rt_sigaction), CALL(clone), CALL(clone3), CALL(set_robust_list), CALL(rseq),
	CALL(ftruncate), CALL(fcntl), CALL(prctl), CALL(clock_nanosleep), CALL(restart_syscall),
	CALL(clock_gettime), CALL(tgkill), CALL(sched_yield), CALL(fchmod), CALL(prlimit64),
	CALL(pwrite64),
};
/* clang-format on */

/* One way through a filter. The accumulator is unknown once it holds an argument of the call. */
struct path {
	size_t at;
	uint32_t value;
	bool known;
};

static bool is_harmless(uint32_t verdict)
{
	uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;

	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
	       action == SECCOMP_RET_ERRNO || action == SECCOMP_RET_TRACE ||
	       action == SECCOMP_RET_USER_NOTIF;
}

static bool jump_holds(const struct sock_filter *step, uint32_t value)
{
	switch (BPF_OP(step->code)) {
	case BPF_JEQ:
		return value == step->k;
	case BPF_JGT:
		return value > step->k;
	case BPF_JGE:
		return value >= step->k;
	default:
		return value & step->k;
	}
}

static void compute(struct path *path, const struct sock_filter *step, uint32_t call)
{
	bool loads = step->code == (BPF_LD | BPF_W | BPF_ABS);

	if (loads && step->k == offsetof(struct seccomp_data, nr))
		*path = (struct path){path->at, call, true};
	else if (loads && step->k == offsetof(struct seccomp_data, arch))
		*path = (struct path){path->at, cpu_audit_arch, true};
	else if (step->code == (BPF_ALU | BPF_AND | BPF_K))
		path->value &= step->k;
	else
		path->known = false;
}

bool seccomp_may_kill(const struct sock_filter *program, size_t count, uint32_t call)
{
	VEC(struct path) paths = {0};
	vec_push(&paths, (struct path){.known = true});

	for (int steps = 0; paths.count && steps < STEP_LIMIT && vec_last(&paths)->at < count;
	     steps++) {
		struct path *path = vec_last(&paths);
		const struct sock_filter *step = &program[path->at++];

		if (BPF_CLASS(step->code) == BPF_RET) {
			if (BPF_RVAL(step->code) != BPF_K || !is_harmless(step->k))
				break;
			paths.count--;
		} else if (BPF_CLASS(step->code) != BPF_JMP) {
			compute(path, step, call);
		} else if (BPF_OP(step->code) == BPF_JA) {
			path->at += step->k;
		} else if (path->known && BPF_SRC(step->code) == BPF_K) {
			path->at += jump_holds(step, path->value) ? step->jt : step->jf;
		} else {
			struct path taken = {path->at + step->jt, path->value, path->known};
			path->at += step->jf;
			vec_push(&paths, taken);
		}
	}
	bool unproven = paths.count;
	vec_free(&paths);
	return unproven;
}

/* Takes CAP_SYS_ADMIN, and no filter on ourselves. Gives a fatal call's name, or NULL. */
static int read_filters(pid_t tid, const char **ret_fatal)
{
	AUTO_FREE struct sock_filter *program = xcalloc(BPF_MAXINSNS, sizeof(*program));

	*ret_fatal = NULL;
	for (long index = 0; !*ret_fatal; index++) {
		long count = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, program);
		if (count < 0)
			return errno == ENOENT && index ? 0 : -errno;
		for (size_t i = 0; i < ARRAY_SIZE(needed) && !*ret_fatal; i++)
			if (seccomp_may_kill(program, count, needed[i].number))
				*ret_fatal = needed[i].name;
	}
	return 0;
}

/* Inside one container, the same number of filters means the runtime's, which we have too. */
static bool shares_our_filters(const struct target *target, const char *status)
{
	AUTO_FREE char *ours = procfs_read(AT_FDCWD, "/proc/thread-self/status", NULL);
	AUTO_CLOSE int mounts_fd = target_open_proc(target, O_PATH, "ns/mnt");
	long count = procfs_number(status, "Seccomp_filters");

	return ours && count && count == procfs_number(ours, "Seccomp_filters") &&
	       procfs_same_file(mounts_fd, "/proc/self/ns/mnt");
}

/* Makes each call with invalid arguments, in a child that sends no SIGCHLD and dumps no core. */
static bool we_survive_the_calls(void)
{
	pid_t child = syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
	if (child == 0) {
		prctl(PR_SET_DUMPABLE, 0);
		for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
			if (needed[i].number != SYS_rt_sigreturn &&
			    needed[i].number != SYS_restart_syscall)
				syscall(needed[i].number, -1L, -1L, -1L, -1L, -1L, -1L);
		syscall(SYS_exit_group, 0);
	}

	int status = -1;
	return child > 0 && waitpid(child, &status, __WALL) == child && status == 0;
}

static int refuse(int rc, struct error *err)
{
	return error_hint(err, rc, "start the job with 'gpusampd run', or use --no-inject");
}

static int refuse_unread(const struct target *target, struct error *err)
{
	error_say(err, 0,
		  "process %d has a seccomp filter that might kill it for loading a library, "
		  "and it cannot be read from here",
		  target_pid(target));
	return error_hint(err, -ENOTSUP,
			  "attach from the job's own container (Linux 5.9 or later) or as root on "
			  "the host, or start the job with 'gpusampd run'");
}

int seccomp_check(const struct target *target, pid_t tid, const char *status, struct error *err)
{
	long mode = procfs_number(status, "Seccomp");
	if (mode == SECCOMP_MODE_DISABLED)
		return 0;
	/* Under a filter of our own we can read none, so no thread need be stopped to find out. */
	if (mode == SECCOMP_MODE_FILTER && !tid)
		return prctl(PR_GET_SECCOMP) <= 0 || shares_our_filters(target, status)
			       ? 0
			       : refuse_unread(target, err);

	const char *fatal = "memfd_create";
	if (mode == SECCOMP_MODE_FILTER && read_filters(tid, &fatal) < 0) {
		if (shares_our_filters(target, status) && we_survive_the_calls())
			return 0;
		return refuse_unread(target, err);
	}
	if (!fatal)
		return 0;
	error_say(err, 0, "process %d has a seccomp filter that could kill it for calling %s()",
		  target_pid(target), fatal);
	return refuse(-ENOTSUP, err);
}
