// SPDX-License-Identifier: Apache-2.0
/*
 * Each file is read by a short-lived child that has taken on the job's root and rights, so that
 * the kernel makes every decision, and a file system that hangs holds up only that child.
 */
#include "daemon/target/source.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "daemon/base/clock.h"
#include "daemon/base/text.h"
#include "daemon/base/vec.h"
#include "daemon/target/procfs.h"

#define TIMEOUT_MS 2000
/* After this many, the reader stops trying, so that a dead mount costs a bounded time. */
#define TIMEOUT_LIMIT 3
#define READ_ANYTHING (1 << CAP_DAC_OVERRIDE | 1 << CAP_DAC_READ_SEARCH)

struct source_reader {
	int root_fd, directory_fd;
	char *directory; /* its path inside the root */
	bool shares_root;
	uid_t uid;
	gid_t gid;
	VEC(gid_t) groups;
	uint32_t capabilities;
	atomic_int timeouts;
	pid_t stuck[TIMEOUT_LIMIT]; /* children that were killed, and are yet to be reaped */
};

static void read_rights(struct source_reader *reader, const struct target *target,
			const char *status)
{
	reader->uid = procfs_last_number(status, "Uid");
	reader->gid = procfs_last_number(status, "Gid");
	for (char *at = (char *)procfs_field(status, "Groups"); *at >= '0' && *at <= '9';) {
		vec_push(&reader->groups, strtoul(at, &at, 10));
		at += strspn(at, " ");
	}

	/* Capabilities held in another user namespace say nothing about ours. */
	AUTO_CLOSE int users_fd = target_open_proc(target, O_PATH, "ns/user");
	if (users_fd == -ENOENT || procfs_same_file(users_fd, "/proc/self/ns/user"))
		reader->capabilities =
			strtoull(procfs_field(status, "CapEff"), NULL, 16) & READ_ANYTHING;
}

static char *find_directory(const struct target *target)
{
	char root[PATH_MAX] = "", directory[PATH_MAX] = "";
	AUTO_CLOSE int proc_fd = target_open_proc(target, O_PATH, ".");

	if (readlinkat(proc_fd, "root", root, sizeof(root) - 1) < 0 ||
	    readlinkat(proc_fd, "cwd", directory, sizeof(directory) - 1) < 0 ||
	    !text_starts_with(directory, root))
		return xstrdup("");
	return xstrdup(directory + strlen(root));
}

int source_reader_open(const struct target *target, struct source_reader **ret_reader,
		       struct error *err)
{
	AUTO(source_reader_free) struct source_reader *reader = xcalloc(1, sizeof(*reader));
	reader->root_fd = target_open_proc(target, O_PATH | O_DIRECTORY, "root");
	reader->directory_fd = target_open_proc(target, O_PATH | O_DIRECTORY, "cwd");
	int rc = MIN(reader->root_fd, reader->directory_fd);
	AUTO_FREE char *status = target_read_proc(target, "status", NULL);
	if (rc < 0 || !status)
		return error_set(err, rc < 0 ? rc : -ESRCH, "cannot reach the files of process %d",
				 target_pid(target));

	AUTO_CLOSE int mounts_fd = target_open_proc(target, O_PATH, "ns/mnt");
	reader->shares_root = procfs_same_file(reader->root_fd, "/") &&
			      procfs_same_file(mounts_fd, "/proc/self/ns/mnt");
	reader->directory = find_directory(target);
	read_rights(reader, target, status);
	*ret_reader = MOVE(reader);
	return 0;
}

void source_reader_free(struct source_reader *reader)
{
	if (!reader)
		return;
	for (size_t i = 0; i < TIMEOUT_LIMIT; i++)
		if (reader->stuck[i])
			waitpid(reader->stuck[i], NULL, __WALL | WNOHANG);
	close_auto(&reader->root_fd);
	close_auto(&reader->directory_fd);
	vec_free(&reader->groups);
	free(reader->directory);
	free(reader);
}

/* Raw system calls, since libc's would signal threads that the child does not have. */
static int take_rights(const struct source_reader *reader)
{
	/* An ordinary user cannot change groups, and learns nothing new by reading as itself. */
	bool own_job = geteuid() != 0 && geteuid() == reader->uid;
	if ((syscall(SYS_setgroups, reader->groups.count, reader->groups.items) < 0 ||
	     syscall(SYS_setresgid, reader->gid, reader->gid, reader->gid) < 0) &&
	    !own_job && reader->uid != 0)
		return -EPERM;
	if (syscall(SYS_setresuid, reader->uid, reader->uid, reader->uid) < 0)
		return -EPERM;

	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct held[2] = {0}, kept[2] = {0};
	syscall(SYS_capget, &header, held);
	kept[0].effective = kept[0].permitted = held[0].permitted & reader->capabilities;
	if (syscall(SYS_capset, &header, kept) < 0)
		return -EPERM;

	/* The child has a copy of our memory, which the job's user must not look into. */
	return prctl(PR_SET_DUMPABLE, 0) < 0 ? -EPERM : 0;
}

/* Returns an O_PATH descriptor, since opening a device or a FIFO can hang or have effects. */
static int find_as_job(const struct source_reader *reader, const char *path, const char *full_path)
{
	bool inside = reader->shares_root || (!fchdir(reader->root_fd) && !chroot("."));
	int rc = take_rights(reader);
	if (rc < 0)
		return rc;

	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC,
		.resolve = RESOLVE_NO_MAGICLINKS | (inside ? 0 : RESOLVE_IN_ROOT),
	};
	int fd = syscall(SYS_openat2, inside ? reader->directory_fd : reader->root_fd,
			 inside ? path : full_path, &how, sizeof(how));
	/* Older sandboxes filter openat2(). */
	if (fd < 0 && (errno == ENOSYS || errno == EPERM) && reader->shares_root)
		fd = openat(reader->directory_fd, path, O_PATH | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

static int check_kind(int fd)
{
	struct stat status;
	struct statfs system;

	if (fstat(fd, &status) < 0 || fstatfs(fd, &system) < 0)
		return -errno;
	/* These only look regular: they would describe the reader, or lose data by being read. */
	if (!S_ISREG(status.st_mode) || system.f_type == PROC_SUPER_MAGIC ||
	    system.f_type == SYSFS_MAGIC || system.f_type == TRACEFS_MAGIC ||
	    system.f_type == DEBUGFS_MAGIC)
		return -EINVAL;
	return status.st_size > SOURCE_SIZE_LIMIT ? -EFBIG : 0;
}

/* Runs in the child of a threaded process, so it takes no lock. Returns the size or an error. */
static int read_as_job(const struct source_reader *reader, const char *path, const char *full_path,
		       char *text)
{
	int own_fds = open("/proc/self/fd", O_PATH | O_CLOEXEC);
	int path_fd = find_as_job(reader, path, full_path);
	int rc = path_fd < 0 ? path_fd : check_kind(path_fd);
	if (rc < 0)
		return rc;

	char name[16];
	snprintf(name, sizeof(name), "%d", path_fd);
	int fd = openat(own_fds, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return -errno;

	for (int size = 0; size <= SOURCE_SIZE_LIMIT;) {
		ssize_t got = read(fd, text + size, SOURCE_SIZE_LIMIT + 1 - size);
		if (got <= 0)
			return got < 0 ? -errno : size;
		size += got;
	}
	return -EFBIG;
}

static int await_child(struct source_reader *reader, pid_t child, int answer_fd)
{
	struct pollfd answer = {.fd = answer_fd, .events = POLLIN};
	int64_t deadline_ns = monotonic_ns() + TIMEOUT_MS * MILLISECOND;
	int ready;
	do
		ready = poll(&answer, 1, MAX(deadline_ns - monotonic_ns(), 0) / MILLISECOND);
	while (ready < 0 && errno == EINTR);

	int size = -EIO;
	if (ready > 0 && read(answer_fd, &size, sizeof(size)) != sizeof(size))
		size = -EIO;
	kill(child, SIGKILL);
	if (ready > 0) {
		TEMP_FAILURE_RETRY(waitpid(child, NULL, __WALL));
		return size;
	}
	reader->stuck[reader->timeouts++ % TIMEOUT_LIMIT] = child;
	return -ETIMEDOUT;
}

static int read_in_child(struct source_reader *reader, const char *path, char *shared)
{
	AUTO_FREE char *full_path =
		path[0] == '/' ? xstrdup(path) : xasprintf("/%s/%s", reader->directory, path);
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	AUTO_CLOSE int answer_fd = ends[0];

	/* A fork that runs none of our handlers, sends no SIGCHLD, and that wait() does not see. */
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t child = syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
	if (child == 0) {
		int size = read_as_job(reader, path, full_path, shared);
		syscall(SYS_exit_group, write(ends[1], &size, sizeof(size)) < 0);
	}
	int rc = -errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	close(ends[1]);
	return child < 0 ? rc : await_child(reader, child, answer_fd);
}

int source_read(struct source_reader *reader, const char *path, char **ret_text,
		size_t *ret_size_bytes)
{
	if (reader->timeouts >= TIMEOUT_LIMIT)
		return -ETIMEDOUT;

	char *shared = mmap(NULL, SOURCE_SIZE_LIMIT + 1, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (shared == MAP_FAILED)
		return -errno;

	int size = read_in_child(reader, path, shared);
	if (size >= 0) {
		*ret_text = memcpy(xcalloc(size + 1, 1), shared, size);
		*ret_size_bytes = size;
	}
	munmap(shared, SOURCE_SIZE_LIMIT + 1);
	return MIN(size, 0);
}
