/* SPDX-License-Identifier: Apache-2.0 */
/* Reaching the fields of protobuf-c messages: by name, and through their descriptors. */
#pragma once

#include <protobuf-c/protobuf-c.h>

/* Declares @row as each message of the repeated field @field in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define rows_foreach(row, message, field)                                                          \
	for (__typeof__(**(message)->field) **row##_at = (message)->field, *row = NULL;            \
	     row##_at && row##_at < (message)->field + (message)->n_##field && (row = *row##_at);  \
	     row##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *message_value(const void *message, const ProtobufCFieldDescriptor *field)
{
	return (char *)message + field->offset;
}

/* The length of a repeated field. */
static inline size_t *message_count(const void *message, const ProtobufCFieldDescriptor *field)
{
	return (size_t *)((char *)message + field->quantifier_offset);
}

/* The items of a repeated field of messages. */
static inline ProtobufCMessage **message_rows(const void *message,
					      const ProtobufCFieldDescriptor *field)
{
	return *(ProtobufCMessage ***)message_value(message, field);
}

static inline int message_field_has_rows(const ProtobufCFieldDescriptor *field)
{
	return field->label == PROTOBUF_C_LABEL_REPEATED && field->type == PROTOBUF_C_TYPE_MESSAGE;
}
