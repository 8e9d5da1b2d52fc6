// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/procfs.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/alloc.h"

/* A million mappings, which some systems allow, fit. */
#define FILE_LIMIT_BYTES (256 << 20)

char *procfs_read(int directory_fd, const char *path, size_t *ret_size_bytes)
{
	AUTO_CLOSE int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return NULL;

	size_t size = 0, room = 4096;
	AUTO_FREE char *text = xrealloc(NULL, room, 1);
	for (;;) {
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, text + size, room - size - 1));
		if (got < 0)
			return NULL;
		if (got == 0)
			break;
		size += got;
		if (size >= FILE_LIMIT_BYTES) {
			errno = EFBIG;
			return NULL;
		}
		if (size + 1 == room) {
			room *= 2;
			text = xrealloc(text, room, 1);
		}
	}
	text[size] = '\0';
	if (ret_size_bytes)
		*ret_size_bytes = size;
	return MOVE(text);
}

DIR *procfs_list(int fd)
{
	if (fd < 0)
		return NULL;

	DIR *directory = fdopendir(fd);
	if (!directory)
		close(fd);
	return directory;
}

int procfs_next_number(DIR *directory)
{
	const struct dirent *entry;

	while (directory && (entry = readdir(directory)))
		if (isdigit((unsigned char)entry->d_name[0]))
			return atoi(entry->d_name);
	return -1;
}

const char *procfs_field(const char *status, const char *key)
{
	size_t length = strlen(key);

	for (const char *line = status; line; line = strchr(line, '\n')) {
		line += *line == '\n';
		if (!strncmp(line, key, length) && line[length] == ':')
			return line + length + 1 + strspn(line + length + 1, " \t");
	}
	return "";
}

long procfs_number(const char *status, const char *key)
{
	return strtol(procfs_field(status, key), NULL, 10);
}

long procfs_last_number(const char *status, const char *key)
{
	const char *field = procfs_field(status, key);
	const char *tab = memrchr(field, '\t', strcspn(field, "\n"));

	return strtol(tab ? tab : field, NULL, 10);
}

const char *procfs_stat_field(const char *stat, int number)
{
	/* The name, which is field 2, may itself hold spaces and brackets. */
	const char *at = strrchr(stat, ')');

	for (int field = 2; at && field < number; field++)
		at = strchr(at + 1, ' ');
	return at ? at + 1 : "";
}

bool procfs_same_file(int fd, const char *path)
{
	struct stat a, b;

	return fd >= 0 && !fstat(fd, &a) && !stat(path, &b) && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

int procfs_reopen_regular(int path_fd, int flags)
{
	struct stat status;
	if (fstat(path_fd, &status) < 0)
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -EINVAL;

	/* Without O_NONBLOCK, a lease on the file would hold us for 45 seconds. */
	char path[32];
	snprintf(path, sizeof(path), "/proc/self/fd/%d", path_fd);
	int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}
