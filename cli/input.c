/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Undoes the compression of an input as it is read. A piece is handed over as soon as there is one,
 * so a pipe is followed live. A zstd frame is held back until its end has been checked, so that a
 * damaged recording gives whole frames and nothing else.
 */
#include "cli/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/stat.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "daemon/base/vec.h"

#define READ_BYTES (128 << 10)
#define PEEK_BYTES 64
#define MAGIC_BYTES 4
/* A longer frame, such as a whole compressed trace, is handed over as it comes. */
#define FRAME_HOLD_BYTES (8 << 20)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

enum compression {
	COMPRESSION_UNKNOWN,
	COMPRESSION_NONE,
	COMPRESSION_GZIP,
	COMPRESSION_ZSTD
};

struct input {
	char *name;
	int fd; /* -1 for memory */
	enum compression compression;
	z_stream gzip;
	ZSTD_DCtx *zstd;

	unsigned char *read_buffer;
	const unsigned char *raw; /* read, and not yet decompressed */
	size_t raw_bytes;
	VEC(unsigned char) piece;
	bool piece_taken;

	size_t whole_frames;
	bool in_frame, ended, cut;
};

static struct input *input_new(const char *name, int fd)
{
	struct input *input = xcalloc(1, sizeof(*input));

	input->name = xstrdup(name);
	input->fd = fd;
	if (fd >= 0)
		input->raw = input->read_buffer = xcalloc(1, READ_BYTES);
	return input;
}

int input_open(const char *path, struct input **ret_input, struct error *err)
{
	bool standard = !strcmp(path, "-");
	const char *name = standard ? "standard input" : path;
	AUTO_CLOSE int fd = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				     : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_set(err, -errno, "cannot open %s", name);
	if (S_ISDIR(status.st_mode)) {
		error_say(err, -EISDIR, "%s is a directory", name);
		return error_hint(err, -EISDIR, "name the recordings or traces in it, as in %s%s*",
				  name, strchr(name, 0)[-1] == '/' ? "" : "/");
	}
	if (isatty(fd)) {
		error_say(err, -EINVAL, "%s is a terminal", name);
		return error_hint(err, -EINVAL, "name a recording or a trace, or pipe one in");
	}

	*ret_input = input_new(name, MOVE_FD(fd));
	return 0;
}

struct input *input_from_memory(const char *name, const void *bytes, size_t size_bytes)
{
	struct input *input = input_new(name, -1);

	input->raw = bytes;
	input->raw_bytes = size_bytes;
	return input;
}

void input_free(struct input *input)
{
	if (!input)
		return;
	if (input->compression == COMPRESSION_GZIP)
		inflateEnd(&input->gzip);
	ZSTD_freeDCtx(input->zstd);
	if (input->fd >= 0)
		close(input->fd);
	vec_free(&input->piece);
	free(input->read_buffer);
	free(input->name);
	free(input);
}

const char *input_name(const struct input *input)
{
	return input->name;
}

bool input_was_cut(const struct input *input)
{
	return input->cut;
}

/* Reads until @wanted_bytes are at hand, or the file ends. */
static int read_raw(struct input *input, size_t wanted_bytes, struct error *err)
{
	while (input->fd >= 0 && input->raw_bytes < wanted_bytes) {
		input->raw = memmove(input->read_buffer, input->raw, input->raw_bytes);

		ssize_t got = read(input->fd, input->read_buffer + input->raw_bytes,
				   READ_BYTES - input->raw_bytes);
		if (got == 0)
			break;
		if (got > 0)
			input->raw_bytes += got;
		else if (errno != EINTR)
			return error_set(err, -errno, "cannot read %s", input->name);
	}
	return 0;
}

static void consume(struct input *input, size_t size_bytes)
{
	if (!size_bytes)
		return;
	input->raw += size_bytes;
	input->raw_bytes -= size_bytes;
}

static enum compression compression_of(const unsigned char *bytes, size_t size_bytes)
{
	if (size_bytes >= 2 && bytes[0] == 0x1f && bytes[1] == 0x8b)
		return COMPRESSION_GZIP;
	if (size_bytes < MAGIC_BYTES)
		return COMPRESSION_NONE;

	uint32_t magic = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24;
	bool skippable = (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;

	return magic == ZSTD_MAGICNUMBER || skippable ? COMPRESSION_ZSTD : COMPRESSION_NONE;
}

static int start(struct input *input, struct error *err)
{
	int rc = read_raw(input, MAGIC_BYTES, err);
	if (rc < 0)
		return rc;

	enum compression compression = compression_of(input->raw, input->raw_bytes);
	bool ready = true;

	if (compression == COMPRESSION_GZIP) {
		ready = inflateInit2(&input->gzip, GZIP_WINDOW_BITS) == Z_OK;
	} else if (compression == COMPRESSION_ZSTD) {
		input->zstd = ZSTD_createDCtx();
		ready = input->zstd;
	}
	if (!ready)
		return error_set(err, -ENOMEM, "cannot decompress %s", input->name);
	input->compression = compression;
	return 0;
}

/* Where READ_BYTES more of the piece can be written. */
static unsigned char *piece_room(struct input *input)
{
	vec_reserve(&input->piece, input->piece.count + READ_BYTES);
	return input->piece.items + input->piece.count;
}

static int extend_plain(struct input *input, struct error *err)
{
	int rc = read_raw(input, 1, err);
	if (rc < 0)
		return rc;

	size_t size_bytes = MIN(input->raw_bytes, READ_BYTES);

	if (size_bytes)
		memcpy(piece_room(input), input->raw, size_bytes);
	input->piece.count += size_bytes;
	consume(input, size_bytes);
	input->ended = !size_bytes;
	return 0;
}

/* The decoder made no progress with what it has: reads more, or ends the input. */
static int feed_decoder(struct input *input, struct error *err)
{
	int rc = read_raw(input, 1, err);

	if (rc == 0 && !input->raw_bytes) {
		input->ended = true;
		input->cut = input->in_frame;
	}
	return rc;
}

static int extend_gzip(struct input *input, struct error *err)
{
	z_stream *gzip = &input->gzip;

	/* gzip(1) allows zeros after a member, as left by tapes and tar. */
	while (!input->in_frame && input->raw_bytes && !input->raw[0])
		consume(input, 1);

	size_t offered_bytes = MIN(input->raw_bytes, READ_BYTES);

	gzip->next_in = input->raw;
	gzip->avail_in = offered_bytes;
	gzip->next_out = piece_room(input);
	gzip->avail_out = READ_BYTES;

	int status = inflate(gzip, Z_NO_FLUSH);

	consume(input, offered_bytes - gzip->avail_in);
	input->piece.count += READ_BYTES - gzip->avail_out;
	if (status == Z_BUF_ERROR)
		return feed_decoder(input, err);
	input->in_frame = status != Z_STREAM_END;
	if (status == Z_STREAM_END)
		inflateReset(gzip);
	else if (status != Z_OK)
		input->ended = input->cut = true;
	return 0;
}

static int extend_zstd(struct input *input, struct error *err)
{
	size_t before_bytes = input->piece.count;

	while (!input->ended && input->piece.count - before_bytes < FRAME_HOLD_BYTES) {
		ZSTD_inBuffer in = {.src = input->raw, .size = input->raw_bytes};
		ZSTD_outBuffer out = {.dst = piece_room(input), .size = READ_BYTES};
		size_t left = ZSTD_decompressStream(input->zstd, &out, &in);

		if (ZSTD_isError(left)) {
			input->piece.count = before_bytes;
			input->ended = input->cut = true;
			return 0;
		}
		consume(input, in.pos);
		input->piece.count += out.pos;
		input->in_frame |= in.pos > 0;
		if (!left) {
			input->in_frame = false;
			input->whole_frames++;
			return 0;
		}
		if (!input->raw_bytes && out.pos < out.size) {
			int rc = feed_decoder(input, err);
			if (rc < 0)
				return rc;
		}
	}
	/* A file that is one frame, as zstd(1) writes it, keeps the blocks before the cut. */
	if (input->cut && input->whole_frames)
		input->piece.count = before_bytes;
	return 0;
}

static ssize_t fill(struct input *input, size_t wanted_bytes, const unsigned char **ret_bytes,
		    struct error *err)
{
	static int (*const extend[])(struct input *, struct error *) = {
		[COMPRESSION_UNKNOWN] = start,
		[COMPRESSION_NONE] = extend_plain,
		[COMPRESSION_GZIP] = extend_gzip,
		[COMPRESSION_ZSTD] = extend_zstd,
	};

	if (input->piece_taken)
		input->piece.count = 0;
	input->piece_taken = false;
	while (!input->ended && input->piece.count < wanted_bytes) {
		int rc = extend[input->compression](input, err);
		if (rc < 0)
			return rc;
	}
	vec_reserve(&input->piece, 1);
	*ret_bytes = input->piece.items;
	return input->piece.count;
}

ssize_t input_next(struct input *input, const unsigned char **ret_bytes, struct error *err)
{
	ssize_t size_bytes = fill(input, 1, ret_bytes, err);

	input->piece_taken = true;
	return size_bytes;
}

ssize_t input_peek(struct input *input, const unsigned char **ret_bytes, struct error *err)
{
	return fill(input, PEEK_BYTES, ret_bytes, err);
}
