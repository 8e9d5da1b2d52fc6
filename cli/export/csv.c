// SPDX-License-Identifier: Apache-2.0
#include "cli/export/csv.h"

#include "daemon/base/text.h"
#include "daemon/base/vec.h"
#include "proto/messages.h"

#define NESTING_LIMIT 4

/* The fields that lead from a row to one value. */
struct column {
	const ProtobufCFieldDescriptor *fields[NESTING_LIMIT];
	size_t depth;
};

struct table {
	ProtobufCMessage **rows;
	size_t row_count;
	VEC(struct column) columns;
};

/* Returns NULL if the row lacks it. For a string, returns the text. */
static const void *value_at(const void *row, const struct column *column)
{
	const void *value = row;

	for (size_t i = 0; value && i < column->depth; i++) {
		const ProtobufCFieldDescriptor *field = column->fields[i];

		if (field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_STRING)
			value = *(void **)message_value(value, field);
		else if (*(const protobuf_c_boolean *)((const char *)value +
						       field->quantifier_offset))
			value = message_value(value, field);
		else
			value = NULL;
	}
	return value;
}

static bool any_row_has(const struct table *table, const struct column *column)
{
	for (size_t i = 0; i < table->row_count; i++)
		if (value_at(table->rows[i], column))
			return true;
	return false;
}

static void find_columns(struct table *table, const ProtobufCMessageDescriptor *type,
			 struct column column)
{
	column.depth++;
	for (const ProtobufCFieldDescriptor *field = type->fields;
	     field < type->fields + type->n_fields; field++) {
		column.fields[column.depth - 1] = field;
		/* A table with no rows still gets a heading. */
		if (field->label == PROTOBUF_C_LABEL_REPEATED ||
		    (table->row_count && !any_row_has(table, &column)))
			continue;
		if (field->type != PROTOBUF_C_TYPE_MESSAGE)
			vec_push(&table->columns, column);
		else if (column.depth < NESTING_LIMIT)
			find_columns(table, field->descriptor, column);
	}
}

static void put_text(FILE *out, const char *text)
{
	size_t size_bytes = strlen(text);
	char first = text[strspn(text, " \t\r\n")];

	fputc('"', out);
	/* A spreadsheet would run it as a formula, quoted or not. */
	if (first && strchr("=+-@", first))
		fputc('\'', out);
	for (size_t at = 0; at < size_bytes;) {
		uint32_t character = 0;
		size_t length = text_decode(text + at, size_bytes - at, &character);

		if (character == '"')
			fputs("\"\"", out);
		else if (character == '\n' || character == '\t' ||
			 (length && !text_steers_terminal(character)))
			fwrite(text + at, 1, length, out);
		else
			fputc('?', out);
		at += length ?: 1;
	}
	fputc('"', out);
}

static void put_cell(FILE *out, const ProtobufCMessage *row, const struct column *column)
{
	const void *value = value_at(row, column);
	ProtobufCType type = column->fields[column->depth - 1]->type;

	if (!value)
		return;
	if (type == PROTOBUF_C_TYPE_STRING)
		put_text(out, value);
	else if (type == PROTOBUF_C_TYPE_BOOL)
		fputs(*(const protobuf_c_boolean *)value ? "true" : "false", out);
	else if (type == PROTOBUF_C_TYPE_DOUBLE)
		fprintf(out, "%.10g", *(const double *)value);
	else
		fprintf(out, "%lld", (long long)*(const int64_t *)value);
}

static void put_heading(FILE *out, const struct column *column)
{
	for (size_t i = 0; i < column->depth; i++)
		fprintf(out, "%s%s", i ? "." : "", column->fields[i]->name);
}

/* The heading, if @row is NULL. */
static void put_row(FILE *out, const struct table *table, const ProtobufCMessage *row)
{
	vec_foreach(column, &table->columns) {
		if (column != table->columns.items)
			fputc(',', out);
		if (row)
			put_cell(out, row, column);
		else
			put_heading(out, column);
	}
	fputs("\r\n", out);
}

void csv_write(FILE *out, const Gpusampd__Report *report, const char *name)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(report->base.descriptor, name);
	struct table table = {message_rows(report, field), *message_count(report, field), {0}};

	find_columns(&table, field->descriptor, (struct column){0});
	put_row(out, &table, NULL);
	for (size_t i = 0; i < table.row_count; i++)
		put_row(out, &table, table.rows[i]);
	vec_free(&table.columns);
}
