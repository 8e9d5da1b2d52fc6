/* SPDX-License-Identifier: Apache-2.0 */
/* A file or the standard input, read once from front to back, with gzip or zstd undone. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"

struct input;

/* "-" is the standard input. The compression is told by the content. */
int input_open(const char *path, struct input **ret_input, struct error *err);

/* Reads @bytes, which are borrowed, as if they were the file @name. */
struct input *input_from_memory(const char *name, const void *bytes, size_t size_bytes);

void input_free(struct input *input);
DEFINE_AUTO(struct input, input_free)

/* The name to use in messages. */
const char *input_name(const struct input *input);

/*
 * Points @ret_bytes at the next piece, valid until the next call, and returns its size: 0 at the
 * end, or a negative errno.
 */
ssize_t input_next(struct input *input, const unsigned char **ret_bytes, struct error *err);

/* The same, but leaves the piece to be read again. It has 64 bytes or more if the file does. */
ssize_t input_peek(struct input *input, const unsigned char **ret_bytes, struct error *err);

/* After the end: whether the compressed data stopped, or went bad, in the middle of a frame. */
bool input_was_cut(const struct input *input);
