/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds the CPython in a running process, by its symbols and never by a file's name. The result is
 * plain data: copy it freely. It is out of date once the process calls exec().
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/error.h"
#include "daemon/python/layout.h"

struct python_interpreter {
	pid_t pid;
	char version[24]; /* "3.12.1", "3.13.0t", or "3.10" where the rest is not known */
	struct python_layout layout;

	/* Addresses in the process. */
	uint64_t runtime;	       /* _PyRuntime */
	uint64_t main_interpreter;     /* its PyInterpreterState */
	uint64_t gil;		       /* @layout.gil_bytes long */
	uint64_t code_start, code_end; /* the interpreter's own machine code */
};

/*
 * Fails with -ESRCH (no such process), -EPERM (its memory may not be read), -ENOEXEC (it is not
 * Python), -ENOTSUP (a version that we have no layout for) or -EAGAIN (not initialised yet).
 */
int python_interpreter_find(pid_t pid, struct python_interpreter *ret_python, struct error *err);

/*
 * The text of a file that exists only in the process's linecache, such as a notebook's cell, as
 * UTF-8 that the caller frees. NULL if there is none.
 */
char *python_cached_source(const struct python_interpreter *python, const char *file);
