/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds the events and the header fields among a trace's JSON tokens. Keys come in any order, so
 * an event is gathered whole before it is looked at. Whatever is not known is skipped.
 */
#include <errno.h>

#include "cli/trace/contents.h"

#define NONE (-1)
#define MICROSECONDS_SHIFT 3

/* The member of the outermost object that is being read. */
enum section {
	SECTION_OTHER,
	SECTION_EVENTS,
	SECTION_BASE_TIME,
	SECTION_HOSTNAME,
	SECTION_DISTRIBUTED,
	SECTION_DEVICES,
};

/* A key, and where its value goes. One with both a number and a text takes whichever it is. */
struct field {
	const char *key;
	size_t key_bytes;
	int number, text;
};

#define KEY(text) text, sizeof(text) - 1

static const struct field event_fields[] = {
	{KEY("ph"), NONE, TEXT_PHASE},		{KEY("cat"), NONE, TEXT_CATEGORY},
	{KEY("name"), NONE, TEXT_NAME},		{KEY("pid"), NUMBER_PID, TEXT_PID},
	{KEY("tid"), NUMBER_TID, TEXT_TID},	{KEY("ts"), NUMBER_START_NS, NONE},
	{KEY("dur"), NUMBER_DURATION_NS, NONE}, {0},
};

static const struct field argument_fields[] = {
	{KEY("External id"), NUMBER_EXTERNAL_ID, NONE},
	{KEY("external id"), NUMBER_EXTERNAL_ID, NONE},
	{KEY("Python id"), NUMBER_PYTHON_ID, NONE},
	{KEY("correlation"), NUMBER_CORRELATION, NONE},
	{KEY("device"), NUMBER_DEVICE, NONE},
	{KEY("inDevice"), NUMBER_DEVICE, NONE}, /* of a copy between two devices */
	{KEY("stream"), NUMBER_STREAM, TEXT_STREAM},
	{KEY("bytes"), NUMBER_BYTES, NONE},
	{KEY("wait_on_stream"), NUMBER_WAITED_STREAM, NONE},
	{KEY("wait_on_cuda_event_record_corr_id"), NUMBER_WAITED_RECORD, NONE},
	{KEY("Call stack"), NONE, TEXT_CALL_STACK},
	{KEY("name"), NONE, TEXT_GIVEN_NAME},
	{0},
};

static const struct field device_fields[] = {
	{KEY("id"), NUMBER_DEVICE, NONE},
	{KEY("name"), NONE, TEXT_NAME},
	{0},
};

struct parser {
	struct json_handler handler;
	struct trace_contents *contents;
	enum section section;
	bool is_bare_array;
	bool in_entry, in_arguments, in_rank;
	const struct field *field; /* of the last key, or NULL */
	struct trace_entry entry;
	int64_t devices_seen;
};

struct token {
	enum json_token kind;
	const char *text;
	size_t size_bytes;
};

static bool token_is(const struct token *token, const char *text)
{
	return token->size_bytes == strlen(text) && !memcmp(token->text, text, token->size_bytes);
}

static void begin_entry(struct parser *parser)
{
	for (size_t i = 0; i < TRACE_NUMBERS; i++)
		parser->entry.numbers[i] = TRACE_ABSENT;
	memset(parser->entry.texts, 0, sizeof(parser->entry.texts));
	parser->in_entry = true;
	parser->in_arguments = false;
	parser->field = NULL;
}

static const struct field *find_field(const struct field *fields, const struct token *key)
{
	for (; fields->key; fields++)
		if (fields->key_bytes == key->size_bytes && fields->key[0] == key->text[0] &&
		    !memcmp(fields->key, key->text, key->size_bytes))
			return fields;
	return NULL;
}

/* Takes a key of an object that has @fields, or the value after it. */
static void take_member(struct parser *parser, const struct field *fields,
			const struct token *token)
{
	const struct field *field = parser->field;

	parser->field = token->kind == JSON_KEY ? find_field(fields, token) : NULL;
	if (!field || (token->kind != JSON_NUMBER && token->kind != JSON_STRING))
		return;

	bool is_time = field->number == NUMBER_START_NS || field->number == NUMBER_DURATION_NS;

	if (field->number != NONE &&
	    json_scaled_number(token->text, token->size_bytes, is_time ? MICROSECONDS_SHIFT : 0,
			       &parser->entry.numbers[field->number]))
		return;
	if (field->text != NONE)
		parser->entry.texts[field->text] =
			catalog_bytes(parser->contents->texts, token->text, token->size_bytes);
}

/* @depth is 0 for the list of events itself. */
static bool take_events(struct parser *parser, unsigned depth, const struct token *token)
{
	if (depth == 0) {
		parser->contents->has_event_list |= token->kind == JSON_ARRAY;
	} else if (depth == 1 && token->kind == JSON_OBJECT) {
		begin_entry(parser);
	} else if (depth == 1 && parser->in_entry) {
		parser->in_entry = false;
		return trace_collect(parser->contents, &parser->entry);
	} else if (depth == 2 && parser->in_entry) {
		if (token->kind == JSON_KEY)
			parser->in_arguments = token_is(token, "args");
		take_member(parser, event_fields, token);
	} else if (depth == 3 && parser->in_entry && parser->in_arguments) {
		take_member(parser, argument_fields, token);
	}
	return true;
}

static void take_devices(struct parser *parser, unsigned depth, const struct token *token)
{
	if (depth == 1 && token->kind == JSON_OBJECT) {
		begin_entry(parser);
		parser->entry.numbers[NUMBER_DEVICE] = parser->devices_seen++;
	} else if (depth == 1 && parser->in_entry) {
		int64_t index = parser->entry.numbers[NUMBER_DEVICE];

		parser->in_entry = false;
		if (index >= 0 && index < TRACE_DEVICE_LIMIT)
			*vec_at(&parser->contents->device_names, index) =
				parser->entry.texts[TEXT_NAME];
	} else if (depth == 2) {
		take_member(parser, device_fields, token);
	}
}

static enum section section_of(const struct token *key)
{
	static const struct {
		const char *key;
		enum section section;
	} sections[] = {
		{"traceEvents", SECTION_EVENTS},       {"baseTimeNanoseconds", SECTION_BASE_TIME},
		{"host_name", SECTION_HOSTNAME},       {"distributedInfo", SECTION_DISTRIBUTED},
		{"deviceProperties", SECTION_DEVICES}, {"computeProperties", SECTION_DEVICES},
	};

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		if (token_is(key, sections[i].key))
			return sections[i].section;
	return SECTION_OTHER;
}

/* @depth is 0 for the value of the section itself. */
static void take_header(struct parser *parser, unsigned depth, const struct token *token)
{
	struct trace_contents *contents = parser->contents;

	if (parser->section == SECTION_DEVICES) {
		take_devices(parser, depth, token);
	} else if (parser->section == SECTION_BASE_TIME && depth == 0) {
		json_scaled_number(token->text, token->size_bytes, 0, &contents->base_ns);
	} else if (parser->section == SECTION_HOSTNAME && depth == 0) {
		contents->hostname = catalog_bytes(contents->texts, token->text, token->size_bytes);
	} else if (parser->section == SECTION_DISTRIBUTED && depth == 1) {
		if (parser->in_rank)
			json_scaled_number(token->text, token->size_bytes, 0, &contents->rank);
		parser->in_rank = token->kind == JSON_KEY && token_is(token, "rank");
	}
}

static bool on_token(struct json_handler *handler, enum json_token kind, unsigned depth,
		     const char *text, size_t size_bytes)
{
	struct parser *parser = CONTAINER_OF(handler, struct parser, handler);
	struct token token = {kind, text, size_bytes};

	if (depth == 0 && kind != JSON_END) {
		parser->is_bare_array = kind == JSON_ARRAY;
		parser->section = parser->is_bare_array ? SECTION_EVENTS : SECTION_OTHER;
	}
	if (parser->is_bare_array)
		return take_events(parser, depth, &token);
	if (depth == 0)
		return true;

	if (depth == 1 && kind == JSON_KEY)
		parser->section = section_of(&token);
	else if (parser->section == SECTION_EVENTS)
		return take_events(parser, depth - 1, &token);
	else
		take_header(parser, depth - 1, &token);
	return true;
}

/*
 * The usual flaws are in the last arguments of an event, such as a bandwidth of inf or a quote in
 * an operator's inputs. By then, all that matters has been read.
 */
static const char *on_flaw(struct json_handler *handler)
{
	struct parser *parser = CONTAINER_OF(handler, struct parser, handler);

	if (parser->section == SECTION_EVENTS && parser->in_entry && parser->in_arguments &&
	    parser->entry.numbers[NUMBER_DURATION_NS] != TRACE_ABSENT)
		trace_collect(parser->contents, &parser->entry);
	else
		parser->contents->invalid++;
	parser->in_entry = false;
	return parser->is_bare_array ? "[" : "{\"traceEvents\":[";
}

int trace_parse(struct input *input, struct trace_contents *contents,
		struct json_outcome *ret_outcome, struct error *err)
{
	struct parser parser = {
		.handler = {.token = on_token, .flaw = on_flaw, .resume_key = "ph"},
		.contents = contents,
	};
	int rc = json_read(input, &parser.handler, ret_outcome, err);

	if (rc == -ELOOP || rc == -EMSGSIZE)
		return error_hint(err, rc, "no PyTorch profiler trace does; is it the right file?");
	if (rc != -ECANCELED)
		return rc;
	error_say(err, -E2BIG, "%s has more than %d events or %d threads", input_name(input),
		  TRACE_RECORD_LIMIT, TRACE_THREAD_LIMIT);
	return error_hint(err, -E2BIG, "record fewer steps, with torch.profiler.schedule()");
}
