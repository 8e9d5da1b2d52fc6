// SPDX-License-Identifier: Apache-2.0
#include "daemon/stream/batch.h"

#define VARINT_BYTES 10

/* Field numbers of proto/stream.proto. */
enum {
	FIELD_RECORD_EVENTS = 3,
	FIELD_RECORD_CHANNEL = 15,
	FIELD_BATCH_EVENTS = 1,
	FIELD_BATCH_HORIZON = 2,
	FIELD_EVENTS_KIND = 1,
	FIELD_EVENTS_FIRST_COLUMN = 2,
};

enum wire_type {
	WIRE_VARINT = 0,
	WIRE_LENGTH = 2
};

static ALWAYS_INLINE void put_varint(struct wire *wire, uint64_t value)
{
	vec_reserve(&wire->bytes, wire->bytes.count + VARINT_BYTES);

	uint8_t *start = wire->bytes.items, *at = start + wire->bytes.count;

	for (; value >= 0x80; value >>= 7)
		*at++ = value | 0x80;
	*at++ = value;
	wire->bytes.count = at - start;
}

/* Every tag here is one byte. */
static void put_field(struct wire *wire, unsigned field, enum wire_type type, uint64_t value)
{
	put_varint(wire, field << 3 | type);
	put_varint(wire, value);
}

static size_t field_size(uint64_t value)
{
	return 1 + (70 - __builtin_clzll(value | 1)) / 7;
}

static uint64_t zigzag(int64_t value)
{
	return (uint64_t)value << 1 ^ (uint64_t)(value >> 63);
}

static void pad_column(struct batch_column *column, size_t count)
{
	if (column->count < count)
		vec_at(&column->wire.bytes, column->wire.bytes.count + count - column->count - 1);
	column->count = count;
}

static ALWAYS_INLINE void put_value(struct batch_column *column, size_t row, uint64_t value)
{
	if (column->count != row)
		pad_column(column, row);
	put_varint(&column->wire, value);
	column->count = row + 1;
}

void batch_add(struct batch *batch, const struct event *event)
{
#define PUT(column, value)                                                                         \
	if (value)                                                                                 \
		put_value(&kind->columns[COLUMN_##column], row, value);
#define PUT_PLAIN(column) PUT(column, event->column)

	struct batch_kind *kind = &batch->kinds[event->kind];
	size_t row = kind->count++;

	/* This one is never left out, since it gives the number of events. */
	put_value(&kind->columns[COLUMN_start_ns], row,
		  zigzag(event->start_ns - kind->last_start_ns));
	if (event_has_duration(event->kind))
		PUT(duration_ns, zigzag(event->end_ns - event->start_ns))
	PUT(correlation, zigzag((int64_t)event->correlation - kind->last_correlation))
	PLAIN_COLUMNS(PUT_PLAIN)
	kind->last_start_ns = event->start_ns;
	kind->last_correlation = event->correlation;
	batch->count++;
}

/* Completes the columns of a kind, and returns the size of its Events message. */
static size_t finish_kind(struct batch *batch, enum event_kind number)
{
	struct batch_kind *kind = &batch->kinds[number];
	size_t size_bytes = field_size(number);

	for (struct batch_column *column = kind->columns; column < kind->columns + COLUMNS;
	     column++) {
		if (!column->count)
			continue;
		pad_column(column, kind->count);
		size_bytes += field_size(column->wire.bytes.count) + column->wire.bytes.count;
	}
	return size_bytes;
}

static void take_columns(struct batch_kind *kind, struct wire *record)
{
	for (unsigned i = 0; i < COLUMNS; i++) {
		struct batch_column *column = &kind->columns[i];
		size_t size_bytes = column->wire.bytes.count;

		if (!size_bytes)
			continue;
		put_field(record, FIELD_EVENTS_FIRST_COLUMN + i, WIRE_LENGTH, size_bytes);
		vec_append(&record->bytes, column->wire.bytes.items, size_bytes);
		column->count = column->wire.bytes.count = 0;
	}
	kind->count = kind->last_correlation = 0;
	kind->last_start_ns = 0;
}

void batch_take(struct batch *batch, uint32_t channel, struct wire *record)
{
	size_t kind_bytes[EVENT_KINDS] = {0};
	size_t size_bytes = batch->horizon_ns ? field_size(batch->horizon_ns) : 0;

	for (size_t kind = 0; kind < EVENT_KINDS; kind++) {
		if (!batch->kinds[kind].count)
			continue;
		kind_bytes[kind] = finish_kind(batch, kind);
		size_bytes += field_size(kind_bytes[kind]) + kind_bytes[kind];
	}

	record->bytes.count = 0;
	put_varint(record,
		   field_size(size_bytes) + size_bytes + (channel ? field_size(channel) : 0));
	put_field(record, FIELD_RECORD_EVENTS, WIRE_LENGTH, size_bytes);
	for (size_t kind = 0; kind < EVENT_KINDS; kind++) {
		if (!kind_bytes[kind])
			continue;
		put_field(record, FIELD_BATCH_EVENTS, WIRE_LENGTH, kind_bytes[kind]);
		put_field(record, FIELD_EVENTS_KIND, WIRE_VARINT, kind);
		take_columns(&batch->kinds[kind], record);
	}
	if (batch->horizon_ns)
		put_field(record, FIELD_BATCH_HORIZON, WIRE_VARINT, batch->horizon_ns);
	if (channel)
		put_field(record, FIELD_RECORD_CHANNEL, WIRE_VARINT, channel);
	batch->count = 0;
	batch->horizon_ns = 0;
}

void batch_free(struct batch *batch)
{
	for (size_t kind = 0; kind < EVENT_KINDS; kind++)
		for (size_t i = 0; i < COLUMNS; i++)
			vec_free(&batch->kinds[kind].columns[i].wire.bytes);
}
