/* SPDX-License-Identifier: Apache-2.0 */
/* What a stack means: the line of the user's code that it is charged to, and what it is inside. */
#pragma once

#include "daemon/analysis/origin.h"
#include "daemon/model/catalog.h"

struct border;

enum inside {
	INSIDE_LOADER = 1 << 0,
	INSIDE_COMPILER = 1 << 1,
	INSIDE_COMPILATION =
		1 << 2, /* of one function by torch.compile, not only its bookkeeping */
	INSIDE_IMPORT = 1 << 3,
	INSIDE_PROMPT = 1 << 4,	     /* a notebook's or a shell's own loop, and no cell */
	INSIDE_TORCH = 1 << 5,	     /* the innermost Python frame is PyTorch's */
	INSIDE_PRINTING = 1 << 6,    /* formatting a tensor */
	INSIDE_WORKER_WAIT = 1 << 7, /* a DataLoader asking its workers for a batch */
};

struct meaning {
	uint32_t line;	     /* a frame, or 0 if the stack is empty */
	uint32_t line_stack; /* the part of the stack that ends with it */
	uint32_t via;	     /* the frame of the library function that the line called */
	/* The parts that end with the outermost backward() and optimizer step, if there is one. */
	uint32_t backward, optimizer;
	uint32_t operator_name; /* a string: the outermost aten operator below the line, in a trace
				 */
	uint8_t inside;
	bool is_user_line;
	/* Private. */
	uint8_t rank;
	uint32_t compiled_call; /* the line's stack where torch.compile's function was called */
};

/* Borrows both. @rules may be NULL. */
struct border *border_new(const struct catalog *catalog, const struct origin_rules *rules);
void border_free(struct border *border);
DEFINE_AUTO(struct border, border_free)

struct meaning border_meaning(struct border *border, uint32_t stack);

/* Whether @frame is Python code that counts as the user's. */
bool border_is_user(struct border *border, uint32_t frame);

/*
 * If the frame that ends @loop_stack is a library's that the user's code called, that library
 * counts as user code from now on. Returns its name, which the border owns, or NULL.
 */
const char *border_adopt_loop(struct border *border, uint32_t loop_stack);

#define BORDER_CANDIDATES 4

/* The frames that could be the line of @stack, whichever library is adopted. Returns how many. */
size_t border_candidates(struct border *border, uint32_t stack, uint32_t frames[BORDER_CANDIDATES]);
