/* SPDX-License-Identifier: Apache-2.0 */
/* The columns of an Events message. */
#pragma once

/* In the order of their field numbers, which follow that of the kind. */
enum column {
	COLUMN_start_ns,
	COLUMN_duration_ns,
	COLUMN_amount,
	COLUMN_type,
	COLUMN_flags,
	COLUMN_owner,
	COLUMN_device,
	COLUMN_stack,
	COLUMN_name,
	COLUMN_correlation,
	COLUMN_alias,
	COLUMN_stream,
	COLUMN_cuda_event,
	COLUMNS
};

/* Those that are fields of struct event as they stand. */
#define PLAIN_COLUMNS(COLUMN)                                                                      \
	COLUMN(amount)                                                                             \
	COLUMN(type)                                                                               \
	COLUMN(flags)                                                                              \
	COLUMN(owner)                                                                              \
	COLUMN(device)                                                                             \
	COLUMN(stack)                                                                              \
	COLUMN(name)                                                                               \
	COLUMN(alias)                                                                              \
	COLUMN(stream)                                                                             \
	COLUMN(cuda_event)
