/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The framing of the stream: each record follows its length as a varint, and a recording is those
 * same bytes in zstd frames. docs/stream.md describes it. Functions return 0 or a negative errno.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The version that is written, and the newest that can be read. */
#define STREAM_FORMAT_VERSION 1
#define STREAM_MAGIC "gpusampd"
/* A longer record is refused. */
#define STREAM_RECORD_LIMIT (16 << 20)

/* Where a stream's bytes go. Embed it. An outlet keeps its failures to itself until it is asked. */
struct outlet {
	/* One whole record, with its length in front. */
	void (*write)(struct outlet *outlet, const void *bytes, size_t size_bytes);
	/* What has been written so far should reach its reader now. */
	void (*flush)(struct outlet *outlet);
};

/* Writes @value as a varint of up to 10 bytes, and returns how many. */
size_t framing_put_length(uint8_t *out, uint64_t value);

/*
 * Finds the first record in @bytes. Returns the size of it and its length together, 0 if it is not
 * all there yet, or -EMSGSIZE.
 */
ssize_t framing_next(const uint8_t *bytes, size_t size_bytes, const uint8_t **ret_record,
		     size_t *ret_record_bytes);

/* An outlet that writes a recording to a file or a pipe: one zstd frame for each flush. */
struct recording_writer;

/* Borrows @fd. Returns NULL without memory. */
struct recording_writer *recording_writer_new(int fd);
struct outlet *recording_writer_outlet(struct recording_writer *writer);

/* The first failure to write, after which nothing more is written. */
int recording_writer_status(const struct recording_writer *writer);
uint64_t recording_writer_size(const struct recording_writer *writer);

/* Does not flush. Accepts NULL. */
void recording_writer_free(struct recording_writer *writer);
