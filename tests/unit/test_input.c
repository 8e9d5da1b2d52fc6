// SPDX-License-Identifier: Apache-2.0
#include <criterion/criterion.h>
#include <errno.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "cli/input.h"
#include "daemon/base/vec.h"

static unsigned char file[1 << 16];
static size_t file_bytes;

static void add_gzip(const char *text)
{
	z_stream gzip = {.next_in = (const void *)text,
			 .avail_in = strlen(text),
			 .next_out = file + file_bytes,
			 .avail_out = sizeof(file) - file_bytes};

	deflateInit2(&gzip, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
	cr_assert_eq(deflate(&gzip, Z_FINISH), Z_STREAM_END);
	file_bytes += gzip.total_out;
	deflateEnd(&gzip);
}

static void add_zstd(const char *text)
{
	ZSTD_CCtx *zstd = ZSTD_createCCtx();

	ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
	file_bytes += ZSTD_compress2(zstd, file + file_bytes, sizeof(file) - file_bytes, text,
				     strlen(text));
	ZSTD_freeCCtx(zstd);
}

static void expect_file(size_t size_bytes, const char *text, bool cut)
{
	AUTO(input_free) struct input *input = input_from_memory("file", file, size_bytes);
	VEC(char) all = {0};
	const unsigned char *bytes;
	ssize_t got;

	cr_assert_geq(input_peek(input, &bytes, NULL), (ssize_t)MIN(strlen(text), 64));
	while ((got = input_next(input, &bytes, NULL)) > 0)
		for (ssize_t i = 0; i < got; i++)
			vec_push(&all, bytes[i]);
	vec_push(&all, 0);
	cr_assert_eq(got, 0);
	cr_assert(!strcmp(all.items, text), "%zu bytes gave %.80s", size_bytes, all.items);
	cr_assert_eq(input_was_cut(input), cut);
	vec_free(&all);
}

Test(input, plain_bytes_pass_through)
{
	expect_file(0, "", false);
	file[0] = 'x';
	expect_file(1, "x", false);
}

Test(input, gzip_members_are_joined)
{
	add_gzip("one ");
	add_gzip("");
	add_gzip("two");
	expect_file(file_bytes, "one two", false);
	expect_file(file_bytes + 100, "one two", false);
	expect_file(file_bytes - 1, "one two", true);
}

Test(input, output_larger_than_a_piece_is_complete)
{
	size_t size_bytes = 9 << 20;
	AUTO_FREE char *text = memset(xcalloc(size_bytes + 1, 1), 'a', size_bytes);

	add_gzip(text);
	expect_file(file_bytes, text, false);
	file_bytes = 0;
	add_zstd(text);
	expect_file(file_bytes, text, false);
}

Test(input, a_cut_or_damaged_zstd_frame_gives_nothing)
{
	add_zstd("one ");
	add_zstd("two ");

	size_t whole_bytes = file_bytes;

	add_zstd("three");
	expect_file(file_bytes, "one two three", false);
	expect_file(whole_bytes, "one two ", false);
	for (size_t size_bytes = whole_bytes + 1; size_bytes < file_bytes; size_bytes++)
		expect_file(size_bytes, "one two ", true);
	file[file_bytes - 6] ^= 1;
	expect_file(file_bytes, "one two ", true);
}

Test(input, a_pipe_delivers_before_it_ends, .timeout = 60)
{
	AUTO(input_free) struct input *input = NULL;
	const unsigned char *bytes;
	int ends[2];

	cr_assert_eq(pipe(ends), 0);
	dup2(ends[0], STDIN_FILENO);
	add_zstd("frame");
	cr_assert_eq(input_open("-", &input, NULL), 0);
	for (int i = 0; i < 2; i++) {
		cr_assert_eq(write(ends[1], file, file_bytes), (ssize_t)file_bytes);
		cr_assert_eq(input_next(input, &bytes, NULL), 5);
	}
	close(ends[1]);
	cr_assert_eq(input_next(input, &bytes, NULL), 0);
}

Test(input, what_cannot_be_read_is_named)
{
	struct input *input = NULL;
	struct error err = {0};

	cr_assert_eq(input_open("/absent.json", &input, &err), -ENOENT);
	cr_assert_not_null(strstr(err.message, "/absent.json"));
	cr_assert_eq(input_open("/proc", &input, &err), -EISDIR);
	cr_assert_str_eq(err.message, "/proc is a directory");
}
