/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Puts the source text behind a process's stacks into the catalog: the user's files whole, and of
 * other files only the lines that appear. Noting a stack is cheap, and the reading is done later,
 * a little at a time. One thread at a time.
 */
#pragma once

#include "daemon/analysis/origin.h"
#include "daemon/model/catalog.h"
#include "daemon/python/interpreter.h"
#include "daemon/target/target.h"

/* Of a larger file, or once whole files add up to the total, only lines that appear are kept. */
#define LISTING_WHOLE_FILE_LIMIT (512 << 10)
#define LISTING_WHOLE_TOTAL_LIMIT (8 << 20)
#define LISTING_LINE_LIMIT 1000

struct listing;

/* Borrows all but @target. @rules and @python may be NULL. */
struct listing *listing_new(struct catalog *catalog, const struct origin_rules *rules,
			    const struct target *target, const struct python_interpreter *python);
void listing_free(struct listing *listing);

/* Stacks that are @urgent are served before the others. */
void listing_note(struct listing *listing, uint32_t stack, bool urgent);

/* Reads files, the user's first, until none is wanted or CLOCK_MONOTONIC passes @deadline_ns. */
void listing_fetch(struct listing *listing, int64_t deadline_ns);

/*
 * Keeps lines of a file's contents, numbered and decoded as Python does: those in @lines, which
 * ascend, or all of them if that is NULL.
 */
void listing_add_text(struct catalog *catalog, uint32_t file, const char *text, size_t size_bytes,
		      const uint32_t *lines, size_t line_count);
