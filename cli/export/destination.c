// SPDX-License-Identifier: Apache-2.0
#include "cli/export/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "cli/record/output.h"
#include "daemon/base/alloc.h"

struct destination {
	const char *name;
	FILE *stream;
	char *path, *temporary_path; /* NULL for what is written directly */
	uid_t uid;
	gid_t gid;
	bool as_user; /* it is reached with the invoking user's rights, as NFS needs */
};

static const char *volatile unfinished_path;

static void discard_and_die(int number)
{
	if (unfinished_path)
		unlink(unfinished_path);
	signal(number, SIG_DFL);
	raise(number);
}

static void discard_on_signals(const char *path)
{
	static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};

	unfinished_path = path;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (signal(numbers[i], discard_and_die) == SIG_IGN)
			signal(numbers[i], SIG_IGN);
	/* A file size limit then fails the write, like a full disk. */
	signal(SIGXFSZ, SIG_IGN);
}

static void use_rights(const struct destination *destination, bool of_user)
{
	if (destination->as_user) {
		setfsgid(of_user ? destination->gid : getegid());
		setfsuid(of_user ? destination->uid : geteuid());
	}
}

static bool is_standard_output(const struct stat *status)
{
	struct stat out;

	return fstat(STDOUT_FILENO, &out) == 0 && out.st_dev == status->st_dev &&
	       out.st_ino == status->st_ino;
}

/* Returns a descriptor for a new file that will replace @path. */
static int open_beside(struct destination *destination, const char *path)
{
	const char *slash = strrchr(path, '/');
	AUTO_FREE char *temporary_path =
		xasprintf("%.*s.gpusampd-XXXXXX", slash ? (int)(slash + 1 - path) : 0, path);
	int fd = mkostemp(temporary_path, O_CLOEXEC);

	if (fd < 0)
		return -errno;
	destination->path = xstrdup(path);
	destination->temporary_path = MOVE(temporary_path);
	discard_on_signals(destination->temporary_path);
	/* File systems without owners refuse, and are as private as their mount makes them. */
	if (destination->uid != geteuid() && fchown(fd, destination->uid, destination->gid) < 0)
		errno = 0;
	return fd;
}

/* Opening what exists has the kernel judge its mode and its links, and changes nothing. */
static int open_path(struct destination *destination, const char *path)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;

	if (fd < 0)
		return errno == ENOENT ? open_beside(destination, path) : -errno;
	if (fstat(fd, &status) < 0)
		return -errno;
	if (!S_ISREG(status.st_mode))
		return MOVE_FD(fd);
	if (is_standard_output(&status))
		return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);

	AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", fd);
	AUTO_FREE char *real_path = realpath(link, NULL);
	return open_beside(destination, real_path ?: path);
}

static int open_with_rights(struct destination *destination, const char *path)
{
	output_owner(&destination->uid, &destination->gid);
	destination->as_user = destination->uid != geteuid();
	use_rights(destination, true);

	int fd = open_path(destination, path);
	use_rights(destination, false);
	if (fd != -EACCES || !destination->as_user)
		return fd;
	destination->as_user = false;
	return open_path(destination, path);
}

static int explain(const struct destination *destination, int rc, struct error *err)
{
	error_set(err, rc, "cannot write to %s", destination->name);
	if (rc == -ENOENT)
		return error_hint(err, rc,
				  "create its folder first, or give --output another path");
	if (rc == -EISDIR)
		return error_hint(err, rc, "give --output the name of a file in that folder");
	if (rc == -ENOSPC || rc == -EDQUOT || rc == -EFBIG)
		return error_hint(err, rc,
				  "free some space, or give --output a file on another disk");
	return error_hint(err, rc, "give --output a file in a folder that you can write to");
}

int destination_open(const char *path, struct destination **ret_destination, struct error *err)
{
	AUTO(destination_free) struct destination *destination = xcalloc(1, sizeof(*destination));
	bool is_standard = !strcmp(path, "-");
	AUTO_CLOSE int fd = is_standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
					: open_with_rights(destination, path);

	destination->name = is_standard ? "the standard output" : path;
	if (fd < 0)
		return explain(destination, is_standard ? -EBADF : fd, err);
	destination->stream = fdopen(fd, "w");
	if (!destination->stream)
		return explain(destination, -errno, err);

	(void)MOVE_FD(fd);
	*ret_destination = MOVE(destination);
	return 0;
}

void destination_free(struct destination *destination)
{
	if (!destination)
		return;

	if (destination->stream)
		fclose(destination->stream);
	if (destination->temporary_path) {
		use_rights(destination, true);
		unlink(destination->temporary_path);
		use_rights(destination, false);
	}
	unfinished_path = NULL;
	free(destination->temporary_path);
	free(destination->path);
	free(destination);
}

FILE *destination_stream(struct destination *destination)
{
	return destination->stream;
}

/* stdio forgets why an earlier write failed, so one more is tried to learn the cause. */
static int flush(FILE *stream)
{
	if (fflush(stream) != 0)
		return -errno;
	if (!ferror(stream))
		return 0;
	return write(fileno(stream), "\n", 1) < 0 ? -errno : -EIO;
}

ssize_t destination_finish(struct destination *destination, struct error *err)
{
	int rc = flush(destination->stream);

	if (rc < 0)
		return explain(destination, rc, err);
	if (!destination->path)
		return 0;
	if (fsync(fileno(destination->stream)) < 0 && errno != EINVAL)
		return explain(destination, -errno, err);

	use_rights(destination, true);
	rc = rename(destination->temporary_path, destination->path) < 0 ? -errno : 0;
	use_rights(destination, false);
	if (rc < 0)
		return explain(destination, rc, err);

	unfinished_path = NULL;
	free(MOVE(destination->temporary_path));
	return ftello(destination->stream);
}
