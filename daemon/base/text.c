// SPDX-License-Identifier: Apache-2.0
#include "daemon/base/text.h"

#include <string.h>

#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"

#define REPLACEMENT "\xef\xbf\xbd"

size_t text_decode(const char *text, size_t size_bytes, uint32_t *ret_character)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
	const unsigned char *bytes = (const unsigned char *)text;

	if (size_bytes == 0)
		return 0;
	if (bytes[0] < 0x80) {
		*ret_character = bytes[0];
		return 1;
	}

	size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > size_bytes)
		return 0;

	uint32_t character = bytes[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		character = character << 6 | (bytes[i] & 0x3f);
	}
	if (character < smallest[length] || character > 0x10ffff || character >> 11 == 0xd800 >> 11)
		return 0;

	*ret_character = character;
	return length;
}

char *text_to_utf8(const char *text, size_t size_bytes, size_t limit_bytes)
{
	char *copy = xcalloc(MIN(size_bytes * strlen(REPLACEMENT), limit_bytes) + 1, 1);
	size_t used = 0;

	for (size_t at = 0; at < size_bytes;) {
		uint32_t character = 0;
		size_t length = text_decode(text + at, size_bytes - at, &character);
		const char *piece = character ? text + at : REPLACEMENT;
		size_t piece_bytes = character ? length : strlen(REPLACEMENT);

		if (used + piece_bytes > limit_bytes)
			break;
		memcpy(copy + used, piece, piece_bytes);
		used += piece_bytes;
		at += length ?: 1;
	}
	return copy;
}

bool text_steers_terminal(uint32_t character)
{
	return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
	       (character >= 0x2028 && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069);
}

void text_make_printable(char *text)
{
	const char *end = text + strlen(text);
	char *out = text;

	while (text < end) {
		uint32_t character = 0;
		size_t length = text_decode(text, end - text, &character);

		if (text_steers_terminal(character)) {
			*out++ = character == '\t' ? ' ' : '?';
		} else {
			memmove(out, text, length);
			out += length;
		}
		text += length ?: 1;
	}
	*out = '\0';
}

void text_printf(FILE *out, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);

	text_make_printable(text);
	fputs(text, out);
}

bool text_starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text), suffix_length = strlen(suffix);

	return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}
