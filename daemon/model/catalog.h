/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The definitions that events refer to by id: strings, frames, stacks, processes, threads, devices
 * and source lines. Each table only grows, and its entry 0 is empty. Read the tables directly, and
 * add through the functions. Adding moves the entries, but never the text of a string.
 * One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/map.h"
#include "daemon/base/vec.h"

/* Longer text is cut. Kernel names of 5,000 characters are real. */
#define CATALOG_STRING_LIMIT 16384
/* Frames beyond this depth are left out of a stack. */
#define CATALOG_DEPTH_LIMIT 2048
/* Once a table, or the text of all strings, is this large, what is new gets id 0. */
#define CATALOG_ENTRY_LIMIT (1 << 22)
#define CATALOG_TEXT_LIMIT (256 << 20)

enum frame_kind {
	FRAME_PYTHON,	/* @line is the executing line */
	FRAME_FUNCTION, /* a Python function in a trace: @line is where it is defined */
	FRAME_BUILTIN,	/* a C function called from Python, with no file */
	FRAME_OPERATOR, /* a PyTorch operator or a labelled region in a trace, with no file */
	FRAME_CUT,	/* the root of a stack whose outer frames are missing */
	FRAME_KINDS
};

struct frame {
	uint32_t file;	   /* a string */
	uint32_t function; /* a string: the qualified name, where the interpreter has one */
	uint32_t line;
	uint32_t kind;
};

/* A stack is its innermost frame and the stack of that frame's caller, which has a smaller id. */
struct stack {
	uint32_t parent;
	uint32_t frame;
	uint32_t depth;
};

struct process {
	int32_t pid;
	int32_t rank; /* -1 if it has none */
	uint32_t uid;
	/* Strings. The program is a script, module or executable, never with its arguments. */
	uint32_t hostname, program, user, job, container, python;
};

struct thread {
	uint32_t process;
	uint32_t name; /* a string */
	int64_t tid;   /* as gpusampd sees it, from outside any container */
	bool autograd; /* one of the threads that PyTorch runs backward passes on */
};

struct device {
	uint32_t process; /* the first that used it */
	uint32_t index;
	uint32_t hostname, uuid, name; /* strings */
};

struct source_line {
	uint32_t file; /* a string */
	uint32_t line;
	uint32_t text; /* a string */
};

struct catalog {
	VEC(char *) strings;
	VEC(struct frame) frames;
	VEC(struct stack) stacks;
	VEC(struct process) processes;
	VEC(struct thread) threads;
	VEC(struct device) devices;
	VEC(struct source_line) sources;
	/* Each thread that changed after it was added, once for each change. */
	VEC(uint32_t) changed_threads;

	/* Private. */
	size_t text_bytes;
	void *string_ids, *frame_ids;
	struct map stack_ids, thread_ids, source_ids, devices_by_uuid, devices_by_index;
};

struct catalog *catalog_new(void);
void catalog_free(struct catalog *catalog);
DEFINE_AUTO(struct catalog, catalog_free)

/* The id of a text, which is made valid UTF-8 first. NULL and "" are 0. */
uint32_t catalog_string(struct catalog *catalog, const char *text);
uint32_t catalog_bytes(struct catalog *catalog, const char *text, size_t size_bytes);

static inline const char *catalog_text(const struct catalog *catalog, uint32_t string)
{
	return catalog->strings.items[string];
}

uint32_t catalog_frame(struct catalog *catalog, struct frame frame);

/* The stack that has @frame called from @parent, which is 0 for an outermost frame. */
uint32_t catalog_stack(struct catalog *catalog, uint32_t parent, uint32_t frame);

/* The innermost frame of @stack. */
static inline const struct frame *catalog_top(const struct catalog *catalog, uint32_t stack)
{
	return &catalog->frames.items[catalog->stacks.items[stack].frame];
}

/* Always a new process, since PIDs are reused. */
uint32_t catalog_process(struct catalog *catalog, struct process process);

/* Finds or adds a thread. A @name that is not NULL replaces the one that it had. */
uint32_t catalog_thread(struct catalog *catalog, uint32_t process, int64_t tid, const char *name);

/* For an autograd thread that does not have PyTorch's name for one, which is enough by itself. */
void catalog_mark_autograd(struct catalog *catalog, uint32_t thread);

/*
 * Finds or adds a device of @process. Processes on one host share a device that has a @uuid.
 * @uuid and @name may be NULL.
 */
uint32_t catalog_device(struct catalog *catalog, uint32_t process, uint32_t index, const char *uuid,
			const char *name);

/* Keeps the text of a line of @file, without its line ending. The first text given stays. */
void catalog_add_source(struct catalog *catalog, uint32_t file, uint32_t line, const char *text,
			size_t size_bytes);

/* The text of a line, or NULL if it was not kept. */
const char *catalog_source(const struct catalog *catalog, uint32_t file, uint32_t line);
