/* SPDX-License-Identifier: Apache-2.0 */
/* Kernel names that people can read. */
#pragma once

/*
 * Demangles @name and drops its namespaces, parameters and template arguments, except for the
 * functor that tells one element-wise kernel from another. The caller frees the result.
 */
char *kernel_name_shorten(const char *name);
