// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/target.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "daemon/base/alloc.h"
#include "daemon/target/identity.h"
#include "daemon/target/procfs.h"

struct target {
	pid_t pid, inner_pid;
	uid_t uid;
	int proc_fd; /* /proc/PID, which goes dead with the process rather than follow the number */
	int pidfd;   /* -1 where a sandbox denies pidfd_open() */
};

static int open_directory(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int explain_absence(pid_t pid, struct error *err)
{
	/* With hidepid, /proc shows only our own processes. */
	if (pid > 0 && getpgid(pid) >= 0 && geteuid() != 0) {
		error_say(err, 0, "process %d is hidden from this user", pid);
		return error_hint(err, -EACCES, "run gpusampd as the job's user, or with sudo");
	}
	error_say(err, 0, "there is no process %d", pid);
	return error_hint(err, -ESRCH, "'gpusampd list' shows the Python processes that use CUDA");
}

static int explain_exit(pid_t pid, struct error *err)
{
	error_say(err, 0, "process %d has exited", pid);
	return error_hint(err, -ESRCH, "'gpusampd list' shows the jobs that are still running");
}

int target_open(pid_t pid, struct target **ret_target, struct error *err)
{
	AUTO(target_free) struct target *target = xcalloc(1, sizeof(*target));
	target->pidfd = -1;
	target->proc_fd = open_directory(pid);
	if (target->proc_fd < 0 && errno != ENOENT && errno != ESRCH && errno != EPERM)
		return error_set(err, -errno, "cannot open /proc/%d", pid);

	AUTO_FREE char *status = target_read_proc(target, "status", NULL);
	if (!status)
		return explain_absence(pid, err);

	target->pid = procfs_number(status, "Tgid");
	target->inner_pid = procfs_last_number(status, "NStgid") ?: target->pid;
	target->uid = procfs_number(status, "Uid");
	AUTO_CLOSE int thread_fd = -1;
	if (target->pid != pid) {
		thread_fd = target->proc_fd;
		target->proc_fd = open_directory(target->pid);
	}
	target->pidfd = syscall(SYS_pidfd_open, target->pid, 0);

	/* If what was opened first still lives, no number was reused in between. */
	AUTO_FREE char *stat =
		procfs_read(thread_fd >= 0 ? thread_fd : target->proc_fd, "stat", NULL);
	if (!stat || !target_alive(target))
		return explain_exit(target->pid, err);

	AUTO_CLOSE int maps_fd = target_open_proc(target, O_RDONLY, "maps");
	if (maps_fd == -EACCES || maps_fd == -EPERM) {
		target_explain_denial(target, "inspect", err);
		return -EACCES;
	}
	*ret_target = MOVE(target);
	return 0;
}

void target_free(struct target *target)
{
	if (!target)
		return;
	close_auto(&target->proc_fd);
	close_auto(&target->pidfd);
	free(target);
}

pid_t target_pid(const struct target *target)
{
	return target->pid;
}

pid_t target_inner_pid(const struct target *target)
{
	return target->inner_pid;
}

uid_t target_uid(const struct target *target)
{
	return target->uid;
}

bool target_alive(const struct target *target)
{
	if (target->pidfd >= 0) {
		struct pollfd exited = {.fd = target->pidfd, .events = POLLIN};
		return TEMP_FAILURE_RETRY(poll(&exited, 1, 0)) == 0;
	}

	/* The main thread is a zombie, too, if it has ended before the others. */
	AUTO_FREE char *status = target_read_proc(target, "status", NULL);
	return status && (!strchr("ZX", *procfs_field(status, "State")) ||
			  procfs_number(status, "Threads") > 1);
}

int target_open_proc(const struct target *target, int flags, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *path = xvasprintf(format, args);
	va_end(args);

	int fd = openat(target->proc_fd, path, flags | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

char *target_read_proc(const struct target *target, const char *name, size_t *ret_size_bytes)
{
	return procfs_read(target->proc_fd, name, ret_size_bytes);
}

int target_open_fd(const struct target *target, int fd, int flags)
{
	AUTO_CLOSE int path_fd = target_open_proc(target, O_PATH, "fd/%d", fd);

	return path_fd < 0 ? path_fd : procfs_reopen_regular(path_fd, flags);
}

int target_open_memfd(const struct target *target, const char *name, int flags)
{
	int list_fd = target_open_proc(target, O_RDONLY | O_DIRECTORY, "fd");
	if (list_fd < 0)
		return list_fd;

	AUTO(procfs_close) DIR *list = procfs_list(list_fd);
	AUTO_FREE char *wanted = xasprintf("/memfd:%s (deleted)", name);
	for (int fd; (fd = procfs_next_number(list)) >= 0;) {
		char entry[16], link[300] = "";
		snprintf(entry, sizeof(entry), "%d", fd);
		if (readlinkat(list_fd, entry, link, sizeof(link) - 1) > 0 && !strcmp(link, wanted))
			return target_open_fd(target, fd, flags);
	}
	return -ENOENT;
}

int target_read(const struct target *target, uint64_t address, void *buffer, size_t size_bytes)
{
	struct iovec local = {buffer, size_bytes};
	struct iovec remote = {(void *)(uintptr_t)address, size_bytes};
	ssize_t got = process_vm_readv(target->pid, &local, 1, &remote, 1, 0);
	if (got >= 0)
		return (size_t)got == size_bytes ? 0 : -EFAULT;
	if (errno != EPERM && errno != ENOSYS)
		return -errno;

	/* Containers often filter that system call, and still allow the same through /proc. */
	AUTO_CLOSE int fd = target_open_proc(target, O_RDONLY, "mem");
	if (fd < 0)
		return fd == -EACCES || fd == -EPERM ? -EPERM : -ESRCH;
	return pread(fd, buffer, size_bytes, address) == (ssize_t)size_bytes ? 0 : -EFAULT;
}

int target_check_memory(const struct target *target, struct error *err)
{
	/* The kernel checks our rights before it looks at the address. */
	char byte;
	int rc = target_read(target, 0, &byte, 1);

	if (rc == -EPERM)
		return target_explain_denial(target, "read the memory of", err);
	return rc == -ESRCH ? explain_exit(target->pid, err) : 0;
}

int target_explain_denial(const struct target *target, const char *action, struct error *err)
{
	if (geteuid() != 0 && geteuid() != target->uid) {
		char user[64];
		identity_user_name(target->uid, user, sizeof(user));
		error_say(err, 0, "no permission to %s process %d, which belongs to %s", action,
			  target->pid, user);
		return error_hint(err, -EPERM, "run gpusampd as that user, or with sudo");
	}

	AUTO_FREE char *yama = procfs_read(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", NULL);
	int scope = yama ? atoi(yama) : 0;
	if (scope >= 3 || (scope > 0 && geteuid() != 0)) {
		error_say(err, 0, "no permission to %s process %d: kernel.yama.ptrace_scope is %d",
			  action, target->pid, scope);
		return error_hint(err, -EPERM, "%sstart the job with 'gpusampd run'",
				  scope < 3 ? "use sudo, or " : "");
	}
	error_say(err, 0, "no permission to %s process %d", action, target->pid);
	return error_hint(err, -EPERM, "%s, or start the job with 'gpusampd run'",
			  geteuid() ? "use sudo"
				    : "grant CAP_SYS_PTRACE (docker run --cap-add SYS_PTRACE)");
}
