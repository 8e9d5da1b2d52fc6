/* SPDX-License-Identifier: Apache-2.0 */
/* Reads a PyTorch profiler trace as events. */
#pragma once

#include "cli/input.h"
#include "daemon/model/catalog.h"
#include "daemon/model/event.h"

/* Whether a file that begins with @bytes, after decompression, could be a trace. */
bool trace_recognise(const unsigned char *bytes, size_t size_bytes);

/*
 * Adds the trace's definitions to @catalog and sends its events to @sink, in Unix time, in order
 * and with horizons. Returns 0; 1 if the file was cut short or flawed, with a warning in @err,
 * after sending what it held; or a negative errno.
 */
int trace_read(struct input *input, struct catalog *catalog, struct sink *sink, struct error *err);
