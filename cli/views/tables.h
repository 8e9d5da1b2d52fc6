/* SPDX-License-Identifier: Apache-2.0 */
/* The tables of the text report. Each shows at most @top rows. */
#pragma once

#include <report.pb-c.h>

#include "cli/views/page.h"

/* Blocked, device, idle-causing and CPU time, for the report's lines or for its functions. */
void tables_print_lines(const struct page *page, const Gpusampd__Report *report,
			Gpusampd__Line *const *rows, size_t count, size_t top);
void tables_print_operators(const struct page *page, const Gpusampd__Report *report, size_t top);
void tables_print_kernels(const struct page *page, const Gpusampd__Report *report, size_t top);
void tables_print_tree(const struct page *page, const Gpusampd__Report *report);

/* A place's short name, and its source text or else its function. The caller frees it. */
char *tables_describe(const char *file, int64_t line, const char *function, const char *source);
#define DESCRIBE(row) tables_describe((row)->file, (row)->line, (row)->function, (row)->source)

/* A line's wait_reason, such as "scalar_read", in words. */
const char *tables_wait_in_words(const char *wait_reason);
