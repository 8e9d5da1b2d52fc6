/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How the truth log learns the calling thread's Python line. sitecustomize.py compiles lines.c for
 * the running interpreter and names the result in a variable; the driver loads it from there.
 */
#pragma once

#include <stdbool.h>

#define LINES_LIBRARY_VARIABLE "SIMGPU_LINES_LIBRARY"
#define LINES_STDLIB_VARIABLE "SIMGPU_LINES_STDLIB"

/* The strings belong to the interpreter, and last until the caller returns to Python. */
struct python_line {
	const char *file; /* NULL if there is no such frame */
	const char *function;
	int line;
};

struct python_lines {
	struct python_line user;    /* innermost outside site-packages and the standard library */
	struct python_line library; /* innermost outside torch and the standard library */
	bool in_backward;
};

/* Fills zeroed @lines from this thread's frames. It does not need the GIL, and never takes it. */
void simgpu_python_lines(struct python_lines *lines);
