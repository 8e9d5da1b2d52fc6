/* SPDX-License-Identifier: Apache-2.0 */
/* The generated layouts, in a header so that the agent can compile a walk for each of them. */
#pragma once

#include "daemon/python/layout.h"
#include "daemon/python/x86_64.h"

/* Where in _Py_DebugOffsets each of these offsets is. */
struct described_at {
	uint16_t runtime_interpreters, interpreter_gil, interpreter_next, interpreter_threads;
	uint16_t interpreter_modules, interpreter_gc, gc_collecting;
	uint16_t thread_next, thread_interpreter, thread_id, thread_frame;
	uint16_t frame_previous, frame_code, frame_instruction, frame_owner;
	uint16_t code_file, code_name, code_lines, code_first_line, code_instructions;
};

static const struct version {
	struct python_layout layout;
	struct described_at described_at;
} versions[] = {
#include PYTHON_LAYOUTS_FILE
};
