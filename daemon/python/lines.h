/* SPDX-License-Identifier: Apache-2.0 */
/* CPython's line tables, in all three formats. Pure functions, safe on any bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * The line of the instruction @offset bytes into a code object of Python 3.@minor. An instruction
 * that has no line of its own gets the nearest before it. Returns 0 if the table does not say.
 */
uint32_t python_line(unsigned int minor, const uint8_t *table, size_t size_bytes,
		     int32_t first_line, uint32_t offset);
