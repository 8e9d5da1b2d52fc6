/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* A Python frame as the walk yields it, before its code object has been read. */
#pragma once

#include <stdint.h>

/* Deeper stacks keep their innermost frames, and are marked as cut. */
#define PYTHON_DEPTH_LIMIT 256

/* Longer names and line tables are cut, in bytes. */
#define PYTHON_TEXT_LIMIT 4096
#define PYTHON_LINES_LIMIT (1 << 20)

struct python_frame {
	uint64_t code;	 /* the code object's address */
	uint32_t tag;	 /* tells it from another code object that had or will have that address */
	uint32_t offset; /* of the executing instruction, in bytes */
};

enum python_walk_end {
	PYTHON_WALK_WHOLE,
	PYTHON_WALK_CUT,    /* there are more frames than there was room for */
	PYTHON_WALK_FAILED, /* memory could not be read; the frames so far are good */
};
