/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The history on disk: STATE_DIR/history/UID-PID-TIME.gsp, where UID may see the file and TIME is
 * when its first summary begins, in Unix nanoseconds. Each is a recording of one process.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/vec.h"

struct archive_file {
	char *path;
	uid_t owner;
	int64_t start_ns, written_ns;
	int64_t size_bytes;
};

/* A zeroed one is empty. */
struct archive {
	VEC(struct archive_file) files; /* the one that was written longest ago comes first */
};

/* The caller frees both. */
char *archive_folder(const char *state_dir);
char *archive_path(const char *folder, uid_t owner, pid_t pid, int64_t start_ns);

/* Lists the files that may hold something between two Unix times. Returns 0 or a negative errno. */
int archive_list(struct archive *archive, const char *folder, int64_t since_ns, int64_t until_ns);
void archive_free(struct archive *archive);
