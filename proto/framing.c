// SPDX-License-Identifier: Apache-2.0
#include "proto/framing.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <zstd.h>

/* Enough for the longest record that is accepted. */
#define LENGTH_BYTES_LIMIT 4

size_t framing_put_length(uint8_t *out, uint64_t value)
{
	size_t used = 0;

	for (; value >= 0x80; value >>= 7)
		out[used++] = value | 0x80;
	out[used++] = value;
	return used;
}

ssize_t framing_next(const uint8_t *bytes, size_t size_bytes, const uint8_t **ret_record,
		     size_t *ret_record_bytes)
{
	size_t length = 0;

	for (size_t used = 0; used < size_bytes;) {
		uint8_t byte = bytes[used];

		length |= (size_t)(byte & 0x7f) << (7 * used++);
		if (length > STREAM_RECORD_LIMIT || (byte & 0x80 && used == LENGTH_BYTES_LIMIT))
			return -EMSGSIZE;
		if (byte & 0x80)
			continue;
		if (size_bytes - used < length)
			return 0;

		*ret_record = bytes + used;
		*ret_record_bytes = length;
		return used + length;
	}
	return 0;
}

struct recording_writer {
	struct outlet outlet; /* first, so that one pointer serves for both */
	ZSTD_CCtx *zstd;
	int fd;
	int status;
	bool frame_is_open;
	uint64_t size_bytes;
};

static int write_all(struct recording_writer *writer, const uint8_t *bytes, size_t size_bytes)
{
	while (size_bytes) {
		ssize_t written = write(writer->fd, bytes, size_bytes);

		if (written < 0 && errno == EAGAIN)
			poll(&(struct pollfd){.fd = writer->fd, .events = POLLOUT}, 1, -1);
		else if (written < 0 && errno != EINTR)
			return -errno;
		if (written > 0) {
			bytes += written;
			size_bytes -= written;
			writer->size_bytes += written;
		}
	}
	return 0;
}

static void compress_out(struct recording_writer *writer, ZSTD_inBuffer in, ZSTD_EndDirective mode)
{
	uint8_t buffer[1 << 16];

	for (bool more = true; more && writer->status == 0;) {
		ZSTD_outBuffer out = {buffer, sizeof(buffer), 0};
		size_t left = ZSTD_compressStream2(writer->zstd, &out, &in, mode);

		writer->status = ZSTD_isError(left) ? -ENOMEM : write_all(writer, buffer, out.pos);
		more = mode == ZSTD_e_end ? left > 0 : in.pos < in.size;
	}
}

static void write_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	struct recording_writer *writer = (struct recording_writer *)outlet;

	compress_out(writer, (ZSTD_inBuffer){bytes, size_bytes, 0}, ZSTD_e_continue);
	writer->frame_is_open = true;
}

static void end_frame(struct outlet *outlet)
{
	struct recording_writer *writer = (struct recording_writer *)outlet;

	if (writer->frame_is_open)
		compress_out(writer, (ZSTD_inBuffer){"", 0, 0}, ZSTD_e_end);
	writer->frame_is_open = false;
}

struct recording_writer *recording_writer_new(int fd)
{
	struct recording_writer *writer = calloc(1, sizeof(*writer));
	if (!writer)
		return NULL;

	writer->outlet = (struct outlet){write_record, end_frame};
	writer->fd = fd;
	writer->zstd = ZSTD_createCCtx();
	if (!writer->zstd) {
		free(writer);
		return NULL;
	}
	ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, 1);
	/* The default level saves 8% of the bytes, for 12% of a busy daemon's time. */
	ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, 1);
	return writer;
}

struct outlet *recording_writer_outlet(struct recording_writer *writer)
{
	return &writer->outlet;
}

int recording_writer_status(const struct recording_writer *writer)
{
	return writer->status;
}

uint64_t recording_writer_size(const struct recording_writer *writer)
{
	return writer->size_bytes;
}

void recording_writer_free(struct recording_writer *writer)
{
	if (writer)
		ZSTD_freeCCtx(writer->zstd);
	free(writer);
}
