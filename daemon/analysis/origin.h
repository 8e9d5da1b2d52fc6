/* SPDX-License-Identifier: Apache-2.0 */
/* Whose code a Python file is, judged by its path alone. */
#pragma once

#include <stddef.h>

#include "daemon/base/vec.h"

enum origin {
	ORIGIN_USER,
	ORIGIN_LIBRARY, /* an installed package other than PyTorch */
	ORIGIN_GENERATED,
	ORIGIN_TORCH,
	ORIGIN_STDLIB,
};

/*
 * The paths of --user-code and --library. One matches a file if it is a run of whole components of
 * the file's path, so a package's name will do. The longest match decides. The strings are
 * borrowed.
 */
struct origin_rules {
	VEC(const char *) user_code;
	VEC(const char *) libraries;
};

/* @rules may be NULL. */
enum origin origin_of(const struct origin_rules *rules, const char *path);

/* The part of @path below site-packages or the standard library, or else all of it. */
const char *origin_module_path(const char *path);

void origin_rules_free(struct origin_rules *rules);
