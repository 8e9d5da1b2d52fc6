// SPDX-License-Identifier: Apache-2.0
#include "daemon/stream/encoder.h"

#include "daemon/stream/columns.h"
#include "proto/messages.h"

/* These keep every record far below STREAM_RECORD_LIMIT. */
#define BATCH_EVENTS 16384
#define RECORD_STRINGS 512
#define RECORD_ROWS 32768

struct encoder {
	const struct catalog *catalog;
	struct outlet *outlet;
	uint32_t channel;
	bool summaries_only, has_header;
	/* The next entry to send of each of the catalog's tables. */
	size_t strings, frames, stacks, processes, threads, devices, sources, changed_threads;
	VEC(struct event) batch[EVENT_KINDS];
	size_t batch_count;
	int64_t horizon_ns;
	VEC(uint8_t) buffer;
	VEC(void *) scratch; /* freed once the record is written */
};

struct encoder *encoder_new(const struct catalog *catalog, struct outlet *outlet, uint32_t channel,
			    bool summaries_only)
{
	struct encoder *encoder = xcalloc(1, sizeof(*encoder));

	encoder->catalog = catalog;
	encoder->outlet = outlet;
	encoder->channel = channel;
	encoder->summaries_only = summaries_only;
	encoder->strings = encoder->frames = encoder->stacks = encoder->processes = 1;
	encoder->threads = encoder->devices = encoder->sources = 1;
	return encoder;
}

void encoder_free(struct encoder *encoder)
{
	if (!encoder)
		return;

	for (size_t kind = 0; kind < EVENT_KINDS; kind++)
		vec_free(&encoder->batch[kind]);
	vec_free(&encoder->buffer);
	vec_free(&encoder->scratch);
	free(encoder);
}

static void *scratch(struct encoder *encoder, size_t count, size_t size)
{
	vec_push(&encoder->scratch, xcalloc(count, size));
	return *vec_last(&encoder->scratch);
}

static void write_record(struct encoder *encoder, Gpusampd__Record__BodyCase body,
			 const void *message)
{
	Gpusampd__Record record = GPUSAMPD__RECORD__INIT;

	record.channel = encoder->channel;
	record.body_case = body;
	record.header = (void *)message; /* any member of the union would do */

	size_t size_bytes = gpusampd__record__get_packed_size(&record);
	vec_reserve(&encoder->buffer, size_bytes + 10);
	size_t used = framing_put_length(encoder->buffer.items, size_bytes);
	used += gpusampd__record__pack(&record, encoder->buffer.items + used);
	encoder->outlet->write(encoder->outlet, encoder->buffer.items, used);

	vec_foreach(block, &encoder->scratch)
		free(*block);
	encoder->scratch.count = 0;
}

static void write_header(struct encoder *encoder)
{
	Gpusampd__Header header = GPUSAMPD__HEADER__INIT;

	header.magic = STREAM_MAGIC;
	header.format_version = STREAM_FORMAT_VERSION;
	header.producer = "gpusampd " GPUSAMPD_VERSION;
	header.summaries_only = encoder->summaries_only;
	write_record(encoder, GPUSAMPD__RECORD__BODY_HEADER, &header);
	encoder->has_header = true;
}

/* Makes room in @field of @to for the next entries of the catalog's table of that name. */
#define make_rows(encoder, to, field, count, descriptor)                                           \
	((to)->n_##field = MIN(count, RECORD_ROWS),                                                \
	 (to)->field = blank_rows(encoder, (to)->n_##field, &gpusampd__##descriptor))

static void *blank_rows(struct encoder *encoder, size_t count,
			const ProtobufCMessageDescriptor *type)
{
	void **rows = scratch(encoder, count, sizeof(*rows));
	char *messages = scratch(encoder, count, type->sizeof_message);

	for (size_t i = 0; i < count; i++) {
		rows[i] = messages + i * type->sizeof_message;
		protobuf_c_message_init(type, rows[i]);
	}
	return rows;
}

static size_t take_strings(struct encoder *encoder, Gpusampd__Definitions *to)
{
	to->strings = encoder->catalog->strings.items + encoder->strings;
	to->n_strings = MIN(encoder->catalog->strings.count - encoder->strings, RECORD_STRINGS);
	encoder->strings += to->n_strings;
	return to->n_strings;
}

static size_t take_frames(struct encoder *encoder, Gpusampd__Definitions *to)
{
	make_rows(encoder, to, frames, encoder->catalog->frames.count - encoder->frames,
		  frame__descriptor);
	rows_foreach(row, to, frames) {
		const struct frame *frame = &encoder->catalog->frames.items[encoder->frames++];

		row->file = frame->file;
		row->function = frame->function;
		row->line = frame->line;
		row->kind = frame->kind;
	}
	return to->n_frames;
}

static size_t take_stacks(struct encoder *encoder, Gpusampd__Definitions *to)
{
	size_t count = MIN(encoder->catalog->stacks.count - encoder->stacks, RECORD_ROWS);

	to->stack_parents = scratch(encoder, count, sizeof(uint32_t));
	to->stack_frames = scratch(encoder, count, sizeof(uint32_t));
	for (size_t i = 0; i < count; i++) {
		const struct stack *stack = &encoder->catalog->stacks.items[encoder->stacks++];

		to->stack_parents[i] = stack->parent;
		to->stack_frames[i] = stack->frame;
	}
	return to->n_stack_parents = to->n_stack_frames = count;
}

static size_t take_processes(struct encoder *encoder, Gpusampd__Definitions *to)
{
	make_rows(encoder, to, processes, encoder->catalog->processes.count - encoder->processes,
		  process__descriptor);
	rows_foreach(row, to, processes) {
		const struct process *process =
			&encoder->catalog->processes.items[encoder->processes++];

		row->pid = process->pid;
		row->rank = process->rank;
		row->uid = process->uid;
		row->hostname = process->hostname;
		row->program = process->program;
		row->user = process->user;
		row->job = process->job;
		row->container = process->container;
		row->python = process->python;
	}
	return to->n_processes;
}

static size_t take_threads(struct encoder *encoder, Gpusampd__Definitions *to)
{
	const struct catalog *catalog = encoder->catalog;
	size_t count = catalog->threads.count - encoder->threads + catalog->changed_threads.count -
		       encoder->changed_threads;

	make_rows(encoder, to, threads, count, thread__descriptor);
	rows_foreach(row, to, threads) {
		row->id = encoder->threads < catalog->threads.count
				  ? encoder->threads++
				  : catalog->changed_threads.items[encoder->changed_threads++];

		const struct thread *thread = &catalog->threads.items[row->id];
		row->process = thread->process;
		row->tid = thread->tid;
		row->name = thread->name;
		row->autograd = thread->autograd;
	}
	return to->n_threads;
}

static size_t take_devices(struct encoder *encoder, Gpusampd__Definitions *to)
{
	make_rows(encoder, to, devices, encoder->catalog->devices.count - encoder->devices,
		  device__descriptor);
	rows_foreach(row, to, devices) {
		const struct device *device = &encoder->catalog->devices.items[encoder->devices++];

		row->process = device->process;
		row->index = device->index;
		row->uuid = device->uuid;
		row->name = device->name;
	}
	return to->n_devices;
}

static size_t take_sources(struct encoder *encoder, Gpusampd__Definitions *to)
{
	make_rows(encoder, to, sources, encoder->catalog->sources.count - encoder->sources,
		  source_line__descriptor);
	rows_foreach(row, to, sources) {
		const struct source_line *source =
			&encoder->catalog->sources.items[encoder->sources++];

		row->file = source->file;
		row->line = source->line;
		row->text = source->text;
	}
	return to->n_sources;
}

/* One table at a time, since each refers only to those before it. */
static void write_definitions(struct encoder *encoder)
{
	static size_t (*const takers[])(struct encoder *, Gpusampd__Definitions *) = {
		take_strings, take_frames,  take_stacks, take_processes,
		take_threads, take_devices, take_sources};

	if (!encoder->has_header)
		write_header(encoder);

	for (size_t i = 0; i < ARRAY_SIZE(takers);) {
		Gpusampd__Definitions definitions = GPUSAMPD__DEFINITIONS__INIT;

		if (takers[i](encoder, &definitions))
			write_record(encoder, GPUSAMPD__RECORD__BODY_DEFINITIONS, &definitions);
		else
			i++;
	}
}

static void fill_columns(struct encoder *encoder, Gpusampd__Events *to, const struct event *events,
			 size_t count)
{
#define FILL(column, value)                                                                        \
	to->column = scratch(encoder, count, sizeof(*to->column));                                 \
	for (size_t i = 0; i < count; i++)                                                         \
		if ((to->column[i] = (value)))                                                     \
			to->n_##column = count;
#define FILL_PLAIN(column) FILL(column, events[i].column)

	FILL(start_ns, events[i].start_ns - (i ? events[i - 1].start_ns : 0))
	FILL(duration_ns,
	     event_has_duration(events->kind) ? events[i].end_ns - events[i].start_ns : 0)
	FILL(correlation, (int64_t)events[i].correlation - (i ? events[i - 1].correlation : 0))
	FILL_PLAIN(amount)
	PLAIN_COLUMNS(FILL_PLAIN)
	to->n_start_ns = count;
	to->kind = events->kind;
}

static void write_batch(struct encoder *encoder)
{
	Gpusampd__EventBatch batch = GPUSAMPD__EVENT_BATCH__INIT;

	write_definitions(encoder);
	if (!encoder->batch_count && !encoder->horizon_ns)
		return;

	batch.events = blank_rows(encoder, EVENT_KINDS, &gpusampd__events__descriptor);
	for (size_t kind = 0; kind < EVENT_KINDS; kind++) {
		if (encoder->batch[kind].count)
			fill_columns(encoder, batch.events[batch.n_events++],
				     encoder->batch[kind].items, encoder->batch[kind].count);
		encoder->batch[kind].count = 0;
	}
	batch.horizon_ns = encoder->horizon_ns;
	write_record(encoder, GPUSAMPD__RECORD__BODY_EVENTS, &batch);
	encoder->batch_count = 0;
	encoder->horizon_ns = 0;
}

void encoder_event(struct encoder *encoder, const struct event *event)
{
	if (encoder->summaries_only)
		return;
	if (event->kind == EVENT_HORIZON) {
		encoder->horizon_ns = event->start_ns;
		return;
	}

	vec_push(&encoder->batch[event->kind], *event);
	if (++encoder->batch_count >= BATCH_EVENTS)
		write_batch(encoder);
}

void encoder_summary(struct encoder *encoder, const Gpusampd__Summary *summary)
{
	const ProtobufCMessageDescriptor *type = &gpusampd__summary__descriptor;

	write_definitions(encoder);

	/* Rows merge, so a summary that is too long for one record can go as several. */
	for (size_t sent = 0, more = 1; more; sent += RECORD_ROWS / 4) {
		Gpusampd__Summary part = *summary;

		more = 0;
		for (const ProtobufCFieldDescriptor *table = type->fields;
		     table < type->fields + type->n_fields; table++) {
			if (!message_field_has_rows(table) || !*message_count(&part, table))
				continue;

			size_t *count = message_count(&part, table), skipped = MIN(*count, sent);
			*(ProtobufCMessage ***)message_value(&part, table) += skipped;
			more |= *count - skipped > RECORD_ROWS / 4;
			*count = MIN(*count - skipped, RECORD_ROWS / 4);
		}
		write_record(encoder, GPUSAMPD__RECORD__BODY_SUMMARY, &part);
	}
}

void encoder_flush(struct encoder *encoder)
{
	write_batch(encoder);
	encoder->outlet->flush(encoder->outlet);
}

void encoder_end(struct encoder *encoder)
{
	Gpusampd__End end = GPUSAMPD__END__INIT;

	write_batch(encoder);
	write_record(encoder, GPUSAMPD__RECORD__BODY_END, &end);
	encoder->outlet->flush(encoder->outlet);
}
