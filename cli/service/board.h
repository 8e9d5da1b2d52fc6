/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What `watch` knows of a node from one connection. It prints a line for each summary, or keeps
 * the last minute of them for the live screen.
 */
#pragma once

#include <stdio.h>

#include "cli/service/choice.h"
#include "daemon/analysis/tally.h"
#include "daemon/base/error.h"

struct board;

/* Borrows both. With a NULL @out it prints nothing and keeps the summaries instead. */
struct board *board_new(const struct choice *choice, FILE *out);
void board_free(struct board *board);

void board_print_heading(FILE *out);

/* As decoder_feed(). */
int board_feed(struct board *board, const uint8_t *bytes, size_t size_bytes, struct error *err);

const struct catalog *board_catalog(const struct board *board);

/* Whether its catalog has grown so large, with jobs long gone, that a new board is due. */
bool board_is_worn(const struct board *board);

/* Adds the last minute of the jobs that still run to @tally. Returns how many those are. */
size_t board_add_recent(struct board *board, struct tally *tally);
