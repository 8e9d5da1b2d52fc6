/* SPDX-License-Identifier: Apache-2.0 */
/* Follows Objects/lnotab_notes.txt (3.9 and 3.10) and InternalDocs/code_objects.md (from 3.11). */
#include "daemon/python/lines.h"

#include <stdbool.h>

enum location_code {
	LOCATION_ONE_LINE = 10, /* 10 to 12 add 0 to 2 lines, and smaller codes none */
	LOCATION_NO_COLUMNS = 13,
	LOCATION_LONG = 14,
	LOCATION_NONE = 15,
};

#define LOCATION_STARTS 0x80
#define LINETABLE_NO_LINE (-128)

/* 3.9: pairs of a step in bytes and the step in lines that applies from there. */
static int64_t line_in_lnotab(const uint8_t *table, size_t size_bytes, int64_t line,
			      uint32_t offset)
{
	uint64_t start = 0;

	for (size_t at = 0; at + 1 < size_bytes; at += 2) {
		start += table[at];
		if (start > offset)
			break;
		line += (int8_t)table[at + 1];
	}
	return line;
}

/* 3.10: pairs of a length in bytes and the step in lines that applies to those bytes. */
static int64_t line_in_linetable(const uint8_t *table, size_t size_bytes, int64_t line,
				 uint32_t offset)
{
	uint64_t end = 0;

	for (size_t at = 0; at + 1 < size_bytes; at += 2) {
		if ((int8_t)table[at + 1] != LINETABLE_NO_LINE)
			line += (int8_t)table[at + 1];
		end += table[at];
		if (end > offset)
			return line;
	}
	return 0;
}

static int64_t signed_varint(const uint8_t *table, size_t size_bytes, size_t at)
{
	uint64_t value = 0;
	bool more = true;

	for (unsigned int shift = 0; more && at < size_bytes && shift < 36; shift += 6, at++) {
		value |= (uint64_t)(table[at] & 63) << shift;
		more = table[at] & 64;
	}
	return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* From 3.11: entries of several forms, in which only the first byte has its top bit set. */
static int64_t line_in_locations(const uint8_t *table, size_t size_bytes, int64_t line,
				 uint32_t offset)
{
	uint64_t end = 0;

	for (size_t at = 0; at < size_bytes; at++) {
		if (!(table[at] & LOCATION_STARTS))
			continue;

		int code = table[at] >> 3 & 15;

		if (code == LOCATION_NO_COLUMNS || code == LOCATION_LONG)
			line += signed_varint(table, size_bytes, at + 1);
		else if (code >= LOCATION_ONE_LINE && code != LOCATION_NONE)
			line += code - LOCATION_ONE_LINE;
		end += 2 * ((table[at] & 7) + 1);
		if (end > offset)
			return line;
	}
	return 0;
}

uint32_t python_line(unsigned int minor, const uint8_t *table, size_t size_bytes,
		     int32_t first_line, uint32_t offset)
{
	int64_t line;

	if (minor <= 9)
		line = line_in_lnotab(table, size_bytes, first_line, offset);
	else if (minor == 10)
		line = line_in_linetable(table, size_bytes, first_line, offset);
	else
		line = line_in_locations(table, size_bytes, first_line, offset);
	return line > 0 && line <= INT32_MAX ? line : 0;
}
