// SPDX-License-Identifier: Apache-2.0
#include "daemon/stream/decoder.h"

#include <errno.h>

#include "daemon/base/arena.h"
#include "daemon/base/text.h"
#include "daemon/stream/columns.h"
#include "proto/framing.h"
#include "proto/messages.h"

#define CHANNEL_LIMIT 1024

enum id_kind {
	ID_STRING,
	ID_FRAME,
	ID_STACK,
	ID_PROCESS,
	ID_THREAD,
	ID_DEVICE,
	ID_KINDS
};

struct channel {
	uint32_t number;
	struct sink *sink;
	VEC(uint32_t) ids[ID_KINDS]; /* the catalog's id for each of the stream's */
};

struct decoder {
	struct catalog *catalog;
	struct decoder_client *client;
	VEC(struct channel) channels;
	VEC(uint8_t) unread;
	bool saw_undefined_id;
};

bool decoder_recognise(const uint8_t *bytes, size_t size_bytes)
{
	return memmem(bytes, MIN(size_bytes, 32), "\x0a\x08" STREAM_MAGIC,
		      2 + strlen(STREAM_MAGIC));
}

struct decoder *decoder_new(struct catalog *catalog, struct decoder_client *client)
{
	struct decoder *decoder = xcalloc(1, sizeof(*decoder));

	decoder->catalog = catalog;
	decoder->client = client;
	return decoder;
}

static void close_channel(struct decoder *decoder, struct channel *channel, bool whole)
{
	decoder->client->end(decoder->client, channel->sink, whole);
	for (size_t kind = 0; kind < ID_KINDS; kind++)
		vec_free(&channel->ids[kind]);
	*channel = decoder->channels.items[--decoder->channels.count];
}

void decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;

	while (decoder->channels.count)
		close_channel(decoder, vec_last(&decoder->channels), false);
	vec_free(&decoder->channels);
	vec_free(&decoder->unread);
	free(decoder);
}

static int damaged(struct error *err, const char *how)
{
	return error_say(err, -EBADMSG, "%s", how);
}

static int open_channel(struct decoder *decoder, uint32_t number, const Gpusampd__Header *header,
			struct error *err)
{
	if (strcmp(header->magic, STREAM_MAGIC) != 0)
		return damaged(err, "a header is not gpusampd's");
	if (header->format_version > STREAM_FORMAT_VERSION)
		return error_say(
			err, -EPROTONOSUPPORT,
			"its format is version %u, and this gpusampd reads up to version %u",
			header->format_version, STREAM_FORMAT_VERSION);
	if (decoder->channels.count >= CHANNEL_LIMIT)
		return damaged(err, "too many channels are open at once");

	struct channel channel = {number, decoder->client->begin(decoder->client, header), {{0}}};
	for (size_t kind = 0; kind < ID_KINDS; kind++)
		vec_push(&channel.ids[kind], 0);
	vec_push(&decoder->channels, channel);
	return 0;
}

static uint32_t translate(struct decoder *decoder, const struct channel *channel, enum id_kind kind,
			  uint32_t id)
{
	if (id < channel->ids[kind].count)
		return channel->ids[kind].items[id];

	decoder->saw_undefined_id = true;
	return 0;
}

#define ID(kind, id) translate(decoder, channel, ID_##kind, id)

static void define_threads(struct decoder *decoder, struct channel *channel,
			   const Gpusampd__Definitions *from)
{
	struct catalog *catalog = decoder->catalog;

	rows_foreach(thread, from, threads) {
		uint32_t id = catalog_thread(catalog, ID(PROCESS, thread->process), thread->tid,
					     catalog_text(catalog, ID(STRING, thread->name)));

		if (thread->autograd)
			catalog_mark_autograd(catalog, id);
		if (thread->id == channel->ids[ID_THREAD].count)
			vec_push(&channel->ids[ID_THREAD], id);
	}
}

static int define(struct decoder *decoder, struct channel *channel,
		  const Gpusampd__Definitions *from, struct error *err)
{
	struct catalog *catalog = decoder->catalog;

	if (from->n_stack_parents != from->n_stack_frames)
		return damaged(err, "the columns of its stacks differ in length");
	for (size_t kind = 0; kind < ID_KINDS; kind++)
		if (channel->ids[kind].count > CATALOG_ENTRY_LIMIT)
			return damaged(err, "it has too many definitions");

	for (size_t i = 0; i < from->n_strings; i++)
		vec_push(&channel->ids[ID_STRING], catalog_string(catalog, from->strings[i]));
	rows_foreach(row, from, frames) {
		struct frame frame = {ID(STRING, row->file), ID(STRING, row->function), row->line,
				      (uint32_t)row->kind < FRAME_KINDS ? row->kind
									: FRAME_BUILTIN};

		vec_push(&channel->ids[ID_FRAME], catalog_frame(catalog, frame));
	}
	for (size_t i = 0; i < from->n_stack_frames; i++) {
		uint32_t stack = catalog_stack(catalog, ID(STACK, from->stack_parents[i]),
					       ID(FRAME, from->stack_frames[i]));

		vec_push(&channel->ids[ID_STACK], stack);
	}
	rows_foreach(row, from, processes) {
		struct process process = {
			.pid = row->pid,
			.rank = row->rank,
			.uid = row->uid,
			.hostname = ID(STRING, row->hostname),
			.program = ID(STRING, row->program),
			.user = ID(STRING, row->user),
			.job = ID(STRING, row->job),
			.container = ID(STRING, row->container),
			.python = ID(STRING, row->python),
		};
		struct decoder_client *client = decoder->client;

		vec_push(&channel->ids[ID_PROCESS], client->process
							    ? client->process(client, &process)
							    : catalog_process(catalog, process));
	}
	define_threads(decoder, channel, from);
	rows_foreach(row, from, devices)
		vec_push(&channel->ids[ID_DEVICE],
			 catalog_device(catalog, ID(PROCESS, row->process), row->index,
					catalog_text(catalog, ID(STRING, row->uuid)),
					catalog_text(catalog, ID(STRING, row->name))));
	rows_foreach(row, from, sources) {
		const char *text = catalog_text(catalog, ID(STRING, row->text));

		catalog_add_source(catalog, ID(STRING, row->file), row->line, text, strlen(text));
	}
	return 0;
}

static int deliver_events(struct decoder *decoder, const struct channel *channel,
			  const Gpusampd__Events *from, struct error *err)
{
#define IS_RAGGED(column) || (from->n_##column && from->n_##column != from->n_start_ns)
#define VALUE(column) (from->n_##column ? from->column[i] : 0)
#define COPY(column) event.column = VALUE(column);

	if (false IS_RAGGED(duration_ns) IS_RAGGED(correlation) PLAIN_COLUMNS(IS_RAGGED))
		return damaged(err, "the columns of its events differ in length");
	if (from->kind <= 0 || (int)from->kind >= EVENT_HORIZON)
		return 0;

	struct event event = {.kind = from->kind};
	enum id_kind owner = event_owner_is_thread(event.kind) ? ID_THREAD : ID_PROCESS;
	for (size_t i = 0; i < from->n_start_ns; i++) {
		event.start_ns += from->start_ns[i];
		event.end_ns = event.start_ns + VALUE(duration_ns);
		event.correlation += VALUE(correlation);
		PLAIN_COLUMNS(COPY)
		event.owner = translate(decoder, channel, owner, event.owner);
		event.device = ID(DEVICE, event.device);
		event.stack = ID(STACK, event.stack);
		event.name = ID(STRING, event.name);
		if (decoder->saw_undefined_id)
			break;
		sink_put(channel->sink, &event);
	}
	return 0;
}

static int deliver_batch(struct decoder *decoder, const struct channel *channel,
			 const Gpusampd__EventBatch *batch, struct error *err)
{
	rows_foreach(events, batch, events) {
		int rc = deliver_events(decoder, channel, events, err);
		if (rc < 0)
			return rc;
	}
	if (batch->horizon_ns)
		sink_put(channel->sink,
			 &(struct event){.kind = EVENT_HORIZON, .start_ns = batch->horizon_ns});
	return 0;
}

/* What a key field of a summary's row refers to follows from its name. */
static enum id_kind id_kind_of(const char *name)
{
	static const struct {
		const char *ending;
		enum id_kind kind;
	} kinds[] = {{"stack", ID_STACK},   {"thread", ID_THREAD}, {"process", ID_PROCESS},
		     {"device", ID_DEVICE}, {"line", ID_FRAME},	   {"kernel", ID_STRING},
		     {"name", ID_STRING},   {"reason", ID_STRING}};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (text_ends_with(name, kinds[i].ending))
			return kinds[i].kind;
	return ID_KINDS;
}

static void translate_table(struct decoder *decoder, const struct channel *channel,
			    Gpusampd__Summary *summary, const ProtobufCFieldDescriptor *table)
{
	const ProtobufCMessageDescriptor *type = table->descriptor;

	for (const ProtobufCFieldDescriptor *field = type->fields;
	     field < type->fields + type->n_fields; field++) {
		bool is_enum = field->type == PROTOBUF_C_TYPE_ENUM;
		enum id_kind kind =
			field->type == PROTOBUF_C_TYPE_UINT32 ? id_kind_of(field->name) : ID_KINDS;

		for (size_t i = 0; i < *message_count(summary, table); i++) {
			uint32_t *value = message_value(message_rows(summary, table)[i], field);

			if (kind != ID_KINDS)
				*value = translate(decoder, channel, kind, *value);
			else if (is_enum &&
				 !protobuf_c_enum_descriptor_get_value(field->descriptor, *value))
				*value = 0;
		}
	}
}

static int deliver_summary(struct decoder *decoder, const struct channel *channel,
			   Gpusampd__Summary *summary, struct error *err)
{
	const ProtobufCMessageDescriptor *type = summary->base.descriptor;

	if (summary->start_ns < 0 || summary->end_ns < summary->start_ns)
		return damaged(err, "a summary ends before it begins");

	for (size_t i = 0; i < type->n_fields; i++)
		if (message_field_has_rows(&type->fields[i]))
			translate_table(decoder, channel, summary, &type->fields[i]);
	if (!decoder->saw_undefined_id)
		decoder->client->summary(decoder->client, summary);
	return 0;
}

static int take_record(struct decoder *decoder, Gpusampd__Record *record, struct error *err)
{
	struct channel *channel = NULL;

	vec_foreach(open, &decoder->channels)
		if (open->number == record->channel)
			channel = open;

	if (record->body_case == GPUSAMPD__RECORD__BODY__NOT_SET)
		return 0;
	if (record->body_case == GPUSAMPD__RECORD__BODY_HEADER) {
		if (channel)
			close_channel(decoder, channel, false);
		return open_channel(decoder, record->channel, record->header, err);
	}
	if (!channel)
		return damaged(err, "a record comes before its header");

	switch (record->body_case) {
	case GPUSAMPD__RECORD__BODY_DEFINITIONS:
		return define(decoder, channel, record->definitions, err);
	case GPUSAMPD__RECORD__BODY_EVENTS:
		return channel->sink ? deliver_batch(decoder, channel, record->events, err) : 0;
	case GPUSAMPD__RECORD__BODY_SUMMARY:
		return channel->sink ? 0 : deliver_summary(decoder, channel, record->summary, err);
	default:
		close_channel(decoder, channel, true);
		return 0;
	}
}

static void *take_memory(void *arena, size_t size_bytes)
{
	return arena_take(arena, size_bytes);
}

static void keep_memory(UNUSED void *arena, UNUSED void *pointer)
{
}

static int decode_record(struct decoder *decoder, const uint8_t *bytes, size_t size_bytes,
			 struct error *err)
{
	/* A summary has thousands of small rows, and malloc() would be slow. */
	__attribute__((cleanup(arena_free))) struct arena arena = {0};
	ProtobufCAllocator allocator = {take_memory, keep_memory, &arena};
	Gpusampd__Record *record = gpusampd__record__unpack(&allocator, size_bytes, bytes);
	if (!record)
		return damaged(err, "a record is not valid protobuf");

	int rc = take_record(decoder, record, err);
	if (rc == 0 && decoder->saw_undefined_id)
		return damaged(err, "a record uses an id that was never defined");
	return rc;
}

int decoder_feed(struct decoder *decoder, const uint8_t *bytes, size_t size_bytes,
		 struct error *err)
{
	vec_append(&decoder->unread, bytes, size_bytes);

	for (size_t used = 0;;) {
		const uint8_t *record = NULL;
		size_t record_bytes = 0;
		ssize_t step = framing_next(decoder->unread.items + used,
					    decoder->unread.count - used, &record, &record_bytes);

		if (step < 0)
			return damaged(err, "a record is longer than the limit of 16 MiB");
		if (step == 0) {
			vec_drop(&decoder->unread, used);
			return 0;
		}

		int rc = decode_record(decoder, record, record_bytes, err);
		if (rc < 0)
			return rc;
		used += step;
	}
}
