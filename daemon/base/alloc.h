/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Allocation that cannot fail: without memory the program ends, which a profiled job survives.
 * Bound any size that comes from a file, a socket or a job before it gets here. Not for the agent.
 */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "daemon/base/macros.h"

#define ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

/* Zeroed memory. */
void *xcalloc(size_t count, size_t size) ALLOCATES;
void *xrealloc(void *pointer, size_t count, size_t size) ALLOCATES;
char *xstrdup(const char *text) ALLOCATES;
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) ALLOCATES;
char *xvasprintf(const char *format, va_list args) PRINTF_LIKE(1, 0) ALLOCATES;
