// SPDX-License-Identifier: Apache-2.0
/* What is packed by hand must be what protobuf-c makes of the schema. */
#include <criterion/criterion.h>
#include <stream.pb-c.h>

#include "daemon/stream/batch.h"
#include "proto/framing.h"
#include "proto/messages.h"

#define EVENTS 3000

static unsigned int seed = 1;

/* Of any width, and often 0. */
static uint64_t any_value(void)
{
	uint64_t bits =
		(uint64_t)rand_r(&seed) << 33 ^ (uint64_t)rand_r(&seed) << 16 ^ rand_r(&seed);

	return rand_r(&seed) % 2 ? bits >> rand_r(&seed) % 64 : 0;
}

static Gpusampd__Record *take(struct batch *batch, uint32_t channel)
{
	struct wire wire = {0};
	const uint8_t *bytes = NULL;
	size_t size_bytes = 0;

	batch_take(batch, channel, &wire);
	cr_assert_eq(framing_next(wire.bytes.items, wire.bytes.count, &bytes, &size_bytes),
		     (ssize_t)wire.bytes.count);

	Gpusampd__Record *record = gpusampd__record__unpack(NULL, size_bytes, bytes);

	cr_assert_not_null(record);
	cr_assert_eq(gpusampd__record__get_packed_size(record), size_bytes);
	cr_assert_eq(record->channel, channel);
	vec_free(&wire.bytes);
	return record;
}

static void check_columns(const Gpusampd__Events *columns, const struct event *events)
{
#define CHECK(column) cr_assert_eq(columns->column[row], event->column);
	struct event last = {0};
	size_t row = 0;

	for (const struct event *event = events; event < events + EVENTS; event++) {
		if (event->kind != columns->kind)
			continue;
		cr_assert_eq(last.start_ns + columns->start_ns[row], event->start_ns);
		cr_assert_eq(last.correlation + columns->correlation[row], event->correlation);
		if (event_has_duration(event->kind))
			cr_assert_eq(event->start_ns + columns->duration_ns[row], event->end_ns);
		PLAIN_COLUMNS(CHECK)
		last = *event;
		row++;
	}
	cr_assert_eq(columns->n_start_ns, row);
	cr_assert_eq(columns->n_duration_ns, event_has_duration(last.kind) ? row : 0);
	cr_assert_eq(columns->n_cuda_event, row);
}

Test(batch, every_field_comes_back)
{
#define FILL(column) event->column = any_value();
	static struct event events[EVENTS];
	static struct batch batch;

	for (uint32_t channel = 0; channel < 600; channel += 200) {
		for (struct event *event = events; event < events + EVENTS; event++) {
			event->kind = EVENT_CALL + rand_r(&seed) % (EVENT_HORIZON - EVENT_CALL);
			FILL(start_ns)
			FILL(end_ns) FILL(correlation) PLAIN_COLUMNS(FILL) batch_add(&batch, event);
		}
		batch.horizon_ns = (int64_t)channel << 50;

		Gpusampd__Record *record = take(&batch, channel);

		cr_assert_eq(record->events->horizon_ns, (int64_t)channel << 50);
		cr_assert_eq(record->events->n_events, EVENT_HORIZON - EVENT_CALL);
		rows_foreach(columns, record->events, events)
			check_columns(columns, events);
		gpusampd__record__free_unpacked(record, NULL);
	}
	batch_free(&batch);
}

Test(batch, columns_of_zeros_are_left_out_but_for_the_starts)
{
	static struct batch batch;

	batch_add(&batch, &(struct event){.kind = EVENT_OPERATION});

	Gpusampd__Record *record = take(&batch, 0);

	cr_assert_eq(record->events->events[0]->n_start_ns, 1);
	cr_assert_eq(record->events->events[0]->n_duration_ns, 0);
	cr_assert_eq(record->events->events[0]->n_owner, 0);
	gpusampd__record__free_unpacked(record, NULL);
	batch_free(&batch);
}
