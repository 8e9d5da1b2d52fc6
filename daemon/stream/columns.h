/* SPDX-License-Identifier: Apache-2.0 */
/* The 32-bit columns of an Events message that are fields of struct event as they stand. */
#pragma once

#define PLAIN_COLUMNS(COLUMN)                                                                      \
	COLUMN(type)                                                                               \
	COLUMN(flags)                                                                              \
	COLUMN(owner)                                                                              \
	COLUMN(device)                                                                             \
	COLUMN(stack)                                                                              \
	COLUMN(name)                                                                               \
	COLUMN(alias)                                                                              \
	COLUMN(stream)                                                                             \
	COLUMN(cuda_event)
