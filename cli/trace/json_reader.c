/* SPDX-License-Identifier: Apache-2.0 */
/* The one place where yajl parses. It adds the encodings, the limits and the recovery. */
#include "cli/trace/json_reader.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <yajl/yajl_parse.h>

#include "daemon/base/vec.h"

/* The limit on a token is checked after each slice. */
#define SLICE_BYTES (128 << 10)
#define COUNT_BYTES 128
#define NUMBER_LIMIT (INT64_C(1) << 62)

struct encoding {
	size_t mark_bytes;
	size_t unit_bytes;
	size_t low_byte_at;
};

struct reader {
	struct json_handler *handler;
	struct json_outcome outcome;
	yajl_handle yajl; /* NULL while looking for a place to resume */
	unsigned depth;
	size_t bytes_since_token;
	uint64_t line;

	const char *resume_prefix;
	char resume_text[32]; /* {"KEY" */
	size_t resume_matched;

	struct encoding encoding;
	unsigned char unit[2];
	size_t unit_filled;
	VEC(char) converted;
};

static int put(struct reader *reader, enum json_token token, const void *text, size_t size_bytes)
{
	reader->bytes_since_token = 0;
	return reader->handler->token(reader->handler, token, reader->depth, text, size_bytes);
}

static int on_null(void *reader)
{
	return put(reader, JSON_CONSTANT, "", 0);
}

static int on_boolean(void *reader, UNUSED int value)
{
	return put(reader, JSON_CONSTANT, "", 0);
}

static int on_number(void *reader, const char *text, size_t size_bytes)
{
	return put(reader, JSON_NUMBER, text, size_bytes);
}

static int on_string(void *reader, const unsigned char *text, size_t size_bytes)
{
	return put(reader, JSON_STRING, text, size_bytes);
}

static int on_key(void *reader, const unsigned char *text, size_t size_bytes)
{
	return put(reader, JSON_KEY, text, size_bytes);
}

static int descend(struct reader *reader, enum json_token token)
{
	return put(reader, token, "", 0) && ++reader->depth <= JSON_DEPTH_LIMIT;
}

static int on_object(void *reader)
{
	return descend(reader, JSON_OBJECT);
}

static int on_array(void *reader)
{
	return descend(reader, JSON_ARRAY);
}

static int on_end(void *context)
{
	struct reader *reader = context;

	reader->outcome.complete = --reader->depth == 0;
	return put(reader, JSON_END, "", 0);
}

static void start_parser(struct reader *reader)
{
	static const yajl_callbacks callbacks = {
		.yajl_null = on_null,
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_object,
		.yajl_map_key = on_key,
		.yajl_end_map = on_end,
		.yajl_start_array = on_array,
		.yajl_end_array = on_end,
	};

	reader->depth = 0;
	reader->yajl = yajl_alloc(&callbacks, NULL, reader);
	/* Names hold whatever bytes the job had in memory. The catalog mends them. */
	yajl_config(reader->yajl, yajl_dont_validate_strings, 1);
	yajl_config(reader->yajl, yajl_allow_trailing_garbage, 1);
}

static void stop_parser(struct reader *reader)
{
	if (reader->yajl)
		yajl_free(reader->yajl);
	reader->yajl = NULL;
}

/* Looks for the place to resume, and starts a parser there. Returns the bytes passed. */
static size_t skip(struct reader *reader, const unsigned char *bytes, size_t size_bytes)
{
	const char *wanted = reader->resume_text;

	for (size_t i = 0; i < size_bytes; i++) {
		if (reader->resume_matched == 1 && isspace(bytes[i]))
			continue;
		if (bytes[i] == (unsigned char)wanted[reader->resume_matched])
			reader->resume_matched++;
		else
			reader->resume_matched = bytes[i] == '{';
		if (wanted[reader->resume_matched])
			continue;

		start_parser(reader);
		yajl_parse(reader->yajl, (const void *)reader->resume_prefix,
			   strlen(reader->resume_prefix));
		yajl_parse(reader->yajl, (const void *)wanted, strlen(wanted));
		return i + 1;
	}
	return size_bytes;
}

static uint64_t count_lines(const unsigned char *bytes, size_t size_bytes)
{
	uint64_t lines = 0;
	size_t at = 0;

	/* Lines are short, and the compiler vectorises a loop of fixed length. */
	for (; at + COUNT_BYTES <= size_bytes; at += COUNT_BYTES) {
		uint8_t found = 0;

		for (size_t i = 0; i < COUNT_BYTES; i++)
			found += bytes[at + i] == '\n';
		lines += found;
	}
	for (; at < size_bytes; at++)
		lines += bytes[at] == '\n';
	return lines;
}

/* Returns the bytes used, or a negative errno. */
static ssize_t parse(struct reader *reader, const unsigned char *bytes, size_t size_bytes)
{
	reader->bytes_since_token += size_bytes;

	yajl_status status = yajl_parse(reader->yajl, bytes, size_bytes);
	size_t used_bytes = MIN(yajl_get_bytes_consumed(reader->yajl), size_bytes);

	if (status == yajl_status_client_canceled)
		return reader->depth > JSON_DEPTH_LIMIT ? -ELOOP : -ECANCELED;
	if (reader->outcome.complete)
		return used_bytes;
	if (status == yajl_status_ok)
		return reader->bytes_since_token > JSON_TOKEN_LIMIT ? -EMSGSIZE
								    : (ssize_t)size_bytes;

	if (!reader->outcome.flaws++)
		reader->outcome.first_flaw_line = reader->line + count_lines(bytes, used_bytes);
	stop_parser(reader);
	reader->resume_prefix = reader->handler->flaw(reader->handler);
	reader->resume_matched = 0;
	/* The byte that was refused may be the brace to resume at, after a missing comma. */
	return used_bytes ? used_bytes - 1 : 0;
}

static int feed_utf8(struct reader *reader, const unsigned char *bytes, size_t size_bytes)
{
	while (size_bytes && !reader->outcome.complete) {
		size_t slice_bytes = MIN(size_bytes, SLICE_BYTES);
		ssize_t used_bytes = reader->yajl ? parse(reader, bytes, slice_bytes)
						  : (ssize_t)skip(reader, bytes, slice_bytes);
		if (used_bytes < 0)
			return used_bytes;
		reader->line += count_lines(bytes, used_bytes);
		bytes += used_bytes;
		size_bytes -= used_bytes;
	}
	for (size_t i = 0; i < size_bytes; i++)
		reader->outcome.trailing |= bytes[i] && !isspace(bytes[i]);
	return 0;
}

static struct encoding encoding_of(const unsigned char *bytes, size_t size_bytes)
{
	if (size_bytes >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3))
		return (struct encoding){.mark_bytes = 3, .unit_bytes = 1};
	if (size_bytes < 2)
		return (struct encoding){.unit_bytes = 1};
	if (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2))
		return (struct encoding){2, 2, bytes[0] == 0xfe};
	if (!bytes[0] != !bytes[1])
		return (struct encoding){0, 2, !bytes[0]};
	return (struct encoding){.unit_bytes = 1};
}

int json_first_character(const unsigned char *bytes, size_t size_bytes)
{
	struct encoding encoding = encoding_of(bytes, size_bytes);

	for (size_t at = encoding.mark_bytes + encoding.low_byte_at; at < size_bytes;
	     at += encoding.unit_bytes)
		if (!isspace(bytes[at]))
			return bytes[at] ?: '?';
	return 0;
}

/* Each unit becomes a \u escape, which yajl joins into pairs. iconv() fails in a static binary. */
static int feed_utf16(struct reader *reader, const unsigned char *bytes, size_t size_bytes)
{
	reader->converted.count = 0;
	vec_reserve(&reader->converted, 3 * size_bytes + 8);
	for (size_t i = 0; i < size_bytes; i++) {
		reader->unit[reader->unit_filled++] = bytes[i];
		if (reader->unit_filled < 2)
			continue;

		unsigned unit = reader->unit[reader->encoding.low_byte_at] |
				reader->unit[!reader->encoding.low_byte_at] << 8;

		reader->unit_filled = 0;
		if (unit < 0x80)
			vec_push(&reader->converted, unit);
		else
			reader->converted.count += sprintf(
				reader->converted.items + reader->converted.count, "\\u%04x", unit);
	}
	return feed_utf8(reader, (const void *)reader->converted.items, reader->converted.count);
}

static int feed_all(struct reader *reader, struct input *input, struct error *err)
{
	const unsigned char *bytes;
	ssize_t size_bytes = input_peek(input, &bytes, err);
	if (size_bytes < 0)
		return size_bytes;

	reader->encoding = encoding_of(bytes, size_bytes);

	size_t mark_bytes = reader->encoding.mark_bytes;

	while (!reader->outcome.trailing && (size_bytes = input_next(input, &bytes, err)) > 0) {
		int rc = (reader->encoding.unit_bytes == 2 ? feed_utf16 : feed_utf8)(
			reader, bytes + mark_bytes, size_bytes - mark_bytes);

		if (rc == -ELOOP)
			return error_say(err, rc, "%s nests JSON more than %d levels deep",
					 input_name(input), JSON_DEPTH_LIMIT);
		if (rc == -EMSGSIZE)
			return error_say(err, rc, "%s has a JSON value of more than %d MiB",
					 input_name(input), JSON_TOKEN_LIMIT >> 20);
		if (rc < 0)
			return rc;
		mark_bytes = 0;
	}
	return MIN(size_bytes, 0);
}

int json_read(struct input *input, struct json_handler *handler, struct json_outcome *ret_outcome,
	      struct error *err)
{
	struct reader reader = {.handler = handler, .line = 1};

	snprintf(reader.resume_text, sizeof(reader.resume_text), "{\"%s\"", handler->resume_key);
	start_parser(&reader);

	int rc = feed_all(&reader, input, err);

	stop_parser(&reader);
	vec_free(&reader.converted);
	if (rc == 0)
		*ret_outcome = reader.outcome;
	return rc;
}

static bool is_digit(char character)
{
	return character >= '0' && character <= '9';
}

static const char *skip_digits(const char *at, const char *end)
{
	while (at < end && is_digit(*at))
		at++;
	return at;
}

/* Reads all of @at to @end as "e", a sign and up to three digits. */
static bool read_exponent(const char *at, const char *end, int *ret_exponent)
{
	if (tolower((unsigned char)*at++) != 'e' || at == end)
		return false;

	int sign = *at == '-' ? -1 : 1, exponent = 0;

	at += *at == '-' || *at == '+';
	if (at == end || end - at > 3 || skip_digits(at, end) != end)
		return false;
	while (at < end)
		exponent = exponent * 10 + *at++ - '0';
	*ret_exponent = sign * exponent;
	return true;
}

/* Nearly every number has no sign, no exponent, nothing to round and too few digits to overflow. */
static bool read_plain_number(const char *at, const char *end, int shift, int64_t *ret_value)
{
	const char *first = at;
	uint64_t value = 0;

	for (; at < end && is_digit(*at); at++)
		value = value * 10 + (*at - '0');
	if (at == first || shift < 0 || at - first + shift > 18)
		return false;

	if (at < end && *at == '.')
		for (at++; at < end && shift && is_digit(*at); at++, shift--)
			value = value * 10 + (*at - '0');
	if (at != end)
		return false;
	for (; shift; shift--)
		value *= 10;
	*ret_value = value;
	return true;
}

bool json_scaled_number(const char *text, size_t size_bytes, int shift, int64_t *ret_value)
{
	const char *end = text + size_bytes;
	if (read_plain_number(text, end, shift, ret_value))
		return true;

	bool negative = size_bytes && *text == '-';
	const char *at = text + negative;
	const char *point = skip_digits(at, end);
	const char *digits_end = point < end && *point == '.' ? skip_digits(point + 1, end) : point;
	int exponent = 0;

	if (point == at || (digits_end < end && !read_exponent(digits_end, end, &exponent)))
		return false;

	int64_t value = 0;

	/* Takes the digits that end up before the point, and rounds by the next one. */
	for (ptrdiff_t left = point - at + shift + exponent; left >= 0; left--) {
		at += at == point && at < digits_end;

		int digit = at < digits_end ? *at++ - '0' : 0;

		if (left && value >= NUMBER_LIMIT / 10)
			return false;
		value = left ? value * 10 + digit : value + (digit >= 5);
	}
	*ret_value = negative ? -value : value;
	return true;
}
