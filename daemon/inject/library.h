/* SPDX-License-Identifier: Apache-2.0 */
/* The injected library inside a job: finding it, and having a borrowed thread load it. */
#pragma once

#include "daemon/inject/borrow.h"
#include "daemon/inject/inject.h"

/* The first mapping of the library that was injected as @name, or NULL. */
const struct mapping *library_find(const struct maps *maps, const char *name);

/* Returns 1 if it loaded the library, 0 if the job turned out to have it, or negative errno. */
int library_load(struct borrow *borrow, const struct inject_request *request, struct error *err);
