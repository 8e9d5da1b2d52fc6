/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Where an export goes. A file is written under a temporary name and takes its own only when it is
 * whole, so no failure or signal harms what was there. It holds source text, so it is private to
 * the user who asked for it, under sudo too. One at a time in a process.
 */
#pragma once

#include <stdio.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"

struct destination;

/* "-" is the standard output. A FIFO or a device is written directly. */
int destination_open(const char *path, struct destination **ret_destination, struct error *err);

/* Discards a file that was not finished. */
void destination_free(struct destination *destination);
DEFINE_AUTO(struct destination, destination_free)

FILE *destination_stream(struct destination *destination);

/* Returns the size of the file, 0 for a stream, or a negative errno. */
ssize_t destination_finish(struct destination *destination, struct error *err);
