/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/ring.h"

#include <string.h>

static uint64_t word_at(const struct ring_reader *reader)
{
	const uint8_t *at = reader->bytes + reader->position % reader->size_bytes;

	return atomic_load_explicit((const _Atomic uint64_t *)at, memory_order_acquire);
}

static bool starts_record(const struct ring_reader *reader, uint64_t word)
{
	return word >> 32 == record_tag(reader->position);
}

static enum ring_result skip_to_next(struct ring_reader *reader, uint64_t head)
{
	do
		reader->position += sizeof(uint64_t);
	while (reader->position != head && !starts_record(reader, word_at(reader)));
	return RING_INVALID;
}

enum ring_result ring_next(struct ring_reader *reader, uint64_t head, bool abandoned,
			   struct ring_record *ret_record)
{
	head &= ~UINT64_C(7);

	uint64_t unread_bytes = head - reader->position;

	if (!unread_bytes)
		return RING_EMPTY;
	if (unread_bytes > reader->size_bytes) {
		reader->position = head;
		return RING_INVALID;
	}

	uint64_t word = word_at(reader);
	uint32_t offset = reader->position % reader->size_bytes;
	uint32_t body_bytes = word & 0xffffff;
	uint32_t span = record_span(body_bytes);

	if (!starts_record(reader, word))
		return abandoned ? skip_to_next(reader, head) : RING_UNFINISHED;
	if (span > unread_bytes || span > reader->size_bytes - offset ||
	    body_bytes > RECORD_LIMIT_BYTES)
		return skip_to_next(reader, head);

	ret_record->kind = word >> 24 & 0xff;
	ret_record->size_bytes = body_bytes;
	memcpy(ret_record->body, reader->bytes + offset + sizeof(word), body_bytes);
	reader->position += span;
	return RING_RECORD;
}
