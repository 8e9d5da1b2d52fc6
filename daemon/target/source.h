/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads a file that a job names, as the job would see it: with its user and groups, inside its
 * root, and relative to its working directory. Any thread may call this.
 */
#pragma once

#include "daemon/target/target.h"

#define SOURCE_SIZE_LIMIT (8 << 20)

/* The root, directory and rights of a job. It goes on working after the job has exited. */
struct source_reader;

int source_reader_open(const struct target *target, struct source_reader **ret_reader,
		       struct error *err);
void source_reader_free(struct source_reader *reader);
DEFINE_AUTO(struct source_reader, source_reader_free)

/*
 * Gives the contents with a NUL after them, for the caller to free. Fails with -EINVAL for what is
 * not a regular file, -EFBIG beyond SOURCE_SIZE_LIMIT, -ETIMEDOUT if the file system does not
 * answer in two seconds, and otherwise as open() would for the job.
 */
int source_read(struct source_reader *reader, const char *path, char **ret_text,
		size_t *ret_size_bytes);
