/* SPDX-License-Identifier: Apache-2.0 */
/* Text that came from a job or a file: checking it, and showing it safely. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "daemon/base/macros.h"

/* Decodes the character at @text. Returns its length, or 0 if it is not valid UTF-8. */
size_t text_decode(const char *text, size_t size_bytes, uint32_t *ret_character);

/*
 * Copies at most @limit_bytes of @text as valid UTF-8, with U+FFFD for each NUL or invalid byte.
 * The caller frees the copy.
 */
char *text_to_utf8(const char *text, size_t size_bytes, size_t limit_bytes);

/* C0 and C1 controls, and the marks that reorder the text around them. */
bool text_steers_terminal(uint32_t character);

/* Replaces, in place, each tab with a space and whatever could steer a terminal with '?'. */
void text_make_printable(char *text);

/* fprintf() through text_make_printable(). That covers newlines too, so write those separately. */
void text_printf(FILE *out, const char *format, ...) PRINTF_LIKE(2, 3);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
