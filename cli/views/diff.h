/* SPDX-License-Identifier: Apache-2.0 */
/* Compares two reports: the Diff of proto/views.proto, and its text. */
#pragma once

#include <stdio.h>
#include <views.pb-c.h>

#include "cli/views/matching.h"

/* The result borrows the strings of both versions. */
Gpusampd__Diff *diff_new(const struct version *before, const struct version *after);
void diff_free(Gpusampd__Diff *diff);
DEFINE_AUTO(Gpusampd__Diff, diff_free)

/* How much the time at @offset in DiffFigures grew on @line. */
int64_t diff_change_ns(const Gpusampd__DiffLine *line, size_t offset);

/* @names are those of the two files. Tables have at most @top rows. */
void diff_print(FILE *out, const Gpusampd__Diff *diff, char *const names[2], size_t top);
