/* SPDX-License-Identifier: Apache-2.0 */
/* Plain text for a terminal or a pipe: safe, fitted to the width, and bold only where that works.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "daemon/base/macros.h"

struct page {
	FILE *out;
	int width;
	bool is_terminal, has_bold;
};

struct page page_open(FILE *out);

/* One line. On a terminal it is cut to the width; in a pipe nothing is lost. */
void page_line(const struct page *page, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same in bold, after an empty line. */
void page_heading(const struct page *page, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prose, wrapped at spaces, with each line indented. */
void page_paragraph(const struct page *page, int indent, const char *format, ...) PRINTF_LIKE(3, 4);
