// SPDX-License-Identifier: Apache-2.0
#include "cli/views/json.h"

#include <math.h>
#include <string.h>
#include <yajl/yajl_gen.h>

#include "daemon/base/text.h"
#include "proto/messages.h"

/* yajl escapes only the C0 controls. The others must not reach a terminal either. */
static void print_bytes(void *out, const char *text, size_t size_bytes)
{
	for (size_t at = 0; at < size_bytes;) {
		uint32_t character = 0;
		size_t length = text_decode(text + at, size_bytes - at, &character);

		if (length == 0 || (character >= 0x7f && text_steers_terminal(character)))
			fprintf(out, "\\u%04x", length ? character : 0xfffd);
		else if (length == 1)
			putc_unlocked(text[at], out);
		else
			fwrite(text + at, 1, length, out);
		at += length ?: 1;
	}
}

static void put_string(yajl_gen json, const char *text)
{
	yajl_gen_string(json, (const unsigned char *)text, strlen(text));
}

static void put_double(yajl_gen json, double value)
{
	char text[32];

	/* yajl's own format would print 0.1 with twenty digits. */
	if (isfinite(value))
		yajl_gen_number(json, text, snprintf(text, sizeof(text), "%.10g", value));
	else
		yajl_gen_null(json);
}

static void put_message(yajl_gen json, const ProtobufCMessage *message, int depth);

static void put_value(yajl_gen json, const ProtobufCFieldDescriptor *field, const void *value,
		      int depth)
{
	if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		put_message(json, *(ProtobufCMessage *const *)value, depth + 1);
	else if (field->type == PROTOBUF_C_TYPE_STRING)
		put_string(json, *(char *const *)value);
	else if (field->type == PROTOBUF_C_TYPE_BOOL)
		yajl_gen_bool(json, *(const protobuf_c_boolean *)value);
	else if (field->type == PROTOBUF_C_TYPE_DOUBLE)
		put_double(json, *(const double *)value);
	else
		yajl_gen_integer(json, *(const int64_t *)value);
}

/* Scripts loop over these without looking first, so they are there even when they are empty. */
static bool is_always_listed(const char *name, int depth)
{
	return depth == 0 ? !strcmp(name, "processes") || !strcmp(name, "devices") ||
				    !strcmp(name, "lines") || !strcmp(name, "findings")
			  : !strcmp(name, "threads");
}

static bool is_present(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
		       int depth)
{
	if (field->label == PROTOBUF_C_LABEL_REPEATED)
		return *message_count(message, field) || is_always_listed(field->name, depth);
	if (field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_STRING)
		return *(void **)message_value(message, field);
	return *(const protobuf_c_boolean *)((const char *)message + field->quantifier_offset);
}

static void put_message(yajl_gen json, const ProtobufCMessage *message, int depth)
{
	const ProtobufCMessageDescriptor *type = message->descriptor;

	yajl_gen_map_open(json);
	for (const ProtobufCFieldDescriptor *field = type->fields;
	     field < type->fields + type->n_fields; field++) {
		if (!is_present(message, field, depth))
			continue;

		put_string(json, field->name);
		if (field->label != PROTOBUF_C_LABEL_REPEATED) {
			put_value(json, field, message_value(message, field), depth);
			continue;
		}

		/* Only strings and messages are repeated, and both are pointers. */
		yajl_gen_array_open(json);
		for (size_t i = 0; i < *message_count(message, field); i++)
			put_value(json, field, message_rows(message, field) + i, depth);
		yajl_gen_array_close(json);
	}
	yajl_gen_map_close(json);
}

void json_print(FILE *out, const ProtobufCMessage *message)
{
	yajl_gen json = yajl_gen_alloc(NULL);

	yajl_gen_config(json, yajl_gen_print_callback, print_bytes, out);
	put_message(json, message, 0);
	yajl_gen_free(json);
	fputc('\n', out);
}
