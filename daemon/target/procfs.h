/* SPDX-License-Identifier: Apache-2.0 */
/* Reading and picking apart the text files of /proc. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>

#include "daemon/base/cleanup.h"

static inline void procfs_close(DIR *directory)
{
	if (directory)
		closedir(directory);
}
DEFINE_AUTO(DIR, procfs_close)

/* The contents with a NUL after them, or NULL with errno set. @ret_size_bytes may be NULL. */
char *procfs_read(int directory_fd, const char *path, size_t *ret_size_bytes);

/* Takes over @fd. NULL if that is negative. */
DIR *procfs_list(int fd);

/* The next entry whose name is a number, or -1 at the end. @directory may be NULL. */
int procfs_next_number(DIR *directory);

/* What follows "@key:" and its blanks in a status file, up to the end of the file. "" if absent. */
const char *procfs_field(const char *status, const char *key);

/* The first and the last number of that line, or 0. */
long procfs_number(const char *status, const char *key);
long procfs_last_number(const char *status, const char *key);

enum {
	STAT_PARENT = 4,
	STAT_FLAGS = 9,
	STAT_THREADS = 20,
	STAT_START_TIME = 22,
	STAT_ADDRESS_SPACE = 23,
};

/* Field @number of a stat file, counted as in proc(5), from 3 up. "" if there is none. */
const char *procfs_stat_field(const char *stat, int number);

/* Whether both names lead to one file. False if either leads nowhere. */
bool procfs_same_file(int fd, const char *path);

/*
 * Opens @path_fd, an O_PATH descriptor, if it is a regular file: opening a device or a FIFO can
 * hang or have effects. Returns a descriptor or negative errno.
 */
int procfs_reopen_regular(int path_fd, int flags);
