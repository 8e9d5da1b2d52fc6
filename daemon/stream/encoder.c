// SPDX-License-Identifier: Apache-2.0
#include "daemon/stream/encoder.h"

#include "daemon/base/arena.h"
#include "daemon/stream/batch.h"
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
	struct batch batch;
	struct wire record;
	struct arena scratch; /* freed once the record is written */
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

	batch_free(&encoder->batch);
	vec_free(&encoder->record.bytes);
	arena_free(&encoder->scratch);
	free(encoder);
}

static void *scratch(struct encoder *encoder, size_t count, size_t size)
{
	return arena_take(&encoder->scratch, count * size);
}

static void write_record(struct encoder *encoder, Gpusampd__Record__BodyCase body,
			 const void *message)
{
	Gpusampd__Record record = GPUSAMPD__RECORD__INIT;

	record.channel = encoder->channel;
	record.body_case = body;
	record.header = (void *)message; /* any member of the union would do */

	size_t size_bytes = gpusampd__record__get_packed_size(&record);
	vec_reserve(&encoder->record.bytes, size_bytes + 10);

	uint8_t *bytes = encoder->record.bytes.items;
	size_t used = framing_put_length(bytes, size_bytes);
	used += gpusampd__record__pack(&record, bytes + used);
	encoder->outlet->write(encoder->outlet, bytes, used);
	arena_free(&encoder->scratch);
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

static void write_batch(struct encoder *encoder)
{
	write_definitions(encoder);
	if (!encoder->batch.count && !encoder->batch.horizon_ns)
		return;

	batch_take(&encoder->batch, encoder->channel, &encoder->record);
	encoder->outlet->write(encoder->outlet, encoder->record.bytes.items,
			       encoder->record.bytes.count);
}

void encoder_event(struct encoder *encoder, const struct event *event)
{
	if (encoder->summaries_only)
		return;
	if (event->kind == EVENT_HORIZON) {
		encoder->batch.horizon_ns = event->start_ns;
		return;
	}

	batch_add(&encoder->batch, event);
	if (encoder->batch.count >= BATCH_EVENTS)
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
