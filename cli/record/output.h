/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The file, FIFO or standard output that --output names. Opening it changes nothing that exists:
 * an old file is emptied only when the first record is written, and a new one that never gets a
 * record is removed again. A file is private to the user who asked for it, under sudo too.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"
#include "proto/framing.h"

struct output;

/* What %p, %r and %j stand for. */
struct output_names {
	pid_t pid;
	int rank;	 /* negative if there is none, which gives 0 */
	const char *job; /* NULL or empty if there is none, which gives 0 */
};

/* Who asked: under sudo, the user who ran it. */
void output_owner(uid_t *ret_uid, gid_t *ret_gid);

int output_check_pattern(const char *pattern, struct error *err);

/* The path that a checked @pattern stands for. The caller frees it. */
char *output_expand(const char *pattern, const struct output_names *names);

/* Waits for the reader of a FIFO, and returns -EINTR if a signal comes first. */
int output_open(const char *path, struct output **ret_output, struct error *err);
void output_free(struct output *output);
DEFINE_AUTO(struct output, output_free)

struct outlet *output_outlet(struct output *output);

/* The descriptor if it is a pipe or a socket, whose reader can hold up a write. Otherwise -1. */
int output_pipe(const struct output *output);

/* The first failure to write. */
int output_status(const struct output *output, struct error *err);

/* Says what was written, and how to view it. */
void output_describe(const struct output *output, FILE *out);
