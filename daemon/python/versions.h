/* SPDX-License-Identifier: Apache-2.0 */
/* The versions of CPython that we have a layout for. An unknown one is never guessed at. */
#pragma once

#include <stdbool.h>

#include "daemon/python/layout.h"

#define PYTHON_KNOWN_VERSIONS "3.9 to 3.15"

/* From 3.13, _PyRuntime starts with _Py_DebugOffsets, and that starts like this. */
struct python_description {
	char cookie[8];
	uint64_t version; /* PY_VERSION_HEX */
	uint64_t free_threaded;
	uint64_t words[125];
};

#define PYTHON_COOKIE "xdebugpy"

/* Fills @ret_layout as that version's headers have it. Returns false if it is not known. */
bool python_layout_get(unsigned int minor, bool free_threaded, struct python_layout *ret_layout);

/*
 * Corrects @layout by what the process says of itself, since offsets move between patch releases.
 * Returns false, with @layout unchanged, if that is more than the walk can follow.
 */
bool python_layout_correct(struct python_layout *layout,
			   const struct python_description *description);
