/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Where one version of CPython keeps what we read: plain data without pointers, so that it can be
 * copied into an eBPF map or into the agent's shared memory. Fields are byte offsets unless they
 * say otherwise, and an offset of 0 marks a field that this version lacks where a comment says so.
 */
#pragma once

#include <stdint.h>

struct python_layout {
	uint32_t runtime_interpreters; /* in _PyRuntime: the first PyInterpreterState */
	uint32_t runtime_gil;	       /* up to 3.11: the GIL itself */
	uint32_t interpreter_gil;      /* from 3.12: a pointer to the GIL */
	uint32_t interpreter_next;
	uint32_t interpreter_threads;
	uint32_t interpreter_modules; /* sys.modules */
	uint32_t interpreter_collecting;
	uint32_t gil_bytes; /* a size */

	uint32_t thread_next;
	uint32_t thread_interpreter;
	uint32_t thread_id; /* pthread_self() */
	uint32_t thread_frame;
	uint32_t cframe_frame; /* with @has_cframe, @thread_frame leads to a _PyCFrame */

	uint32_t frame_bytes; /* a size: enough for the fields below */
	uint32_t frame_previous;
	uint32_t frame_code;
	uint32_t frame_instruction; /* an index up to 3.10, then a pointer */
	uint32_t frame_owner;	    /* 0 if absent */
	uint32_t frame_copy_index;  /* which thread-local copy of the bytecode runs; 0 if absent */

	uint32_t code_bytes; /* a size: enough for the fields below, except the instructions */
	uint32_t code_file;
	uint32_t code_name; /* the qualified name from 3.11 */
	uint32_t code_lines;
	uint32_t code_first_line;
	uint32_t code_version; /* 0 if absent */
	uint32_t code_copies;  /* 0 if absent */
	uint32_t code_instructions;
	uint32_t copies_entries;

	uint32_t object_type;
	uint32_t object_size; /* ob_size */
	uint32_t bytes_data;
	uint32_t text_length;
	uint32_t text_hash;
	uint32_t text_state;
	uint32_t text_kind_shift; /* a bit number in the state; "compact" and "ascii" follow it */
	uint32_t text_ascii_data;
	uint32_t text_compact_data;

	uint32_t type_name;
	uint32_t module_dict;
	uint32_t tuple_items;
	uint32_t list_items;
	uint32_t dict_keys;
	uint32_t keys_size;	   /* a count up to 3.10, then log2 of the bytes of the indices */
	uint32_t keys_kind;	   /* 0 if absent */
	uint32_t keys_entry_count; /* dk_nentries */
	uint32_t keys_indices;

	uint8_t minor; /* 12 for Python 3.12 */
	uint8_t free_threaded;
	uint8_t has_cframe;
	uint8_t first_shim_owner; /* frames with this owner or a greater one run no Python code */
	uint32_t gil_holder;	  /* in the GIL: the PyThreadState that took it last */
};

_Static_assert(sizeof(struct python_layout) == 192, "shared with eBPF and with the agent");
