/* SPDX-License-Identifier: Apache-2.0 */
/* What timelines call things. The caller frees what is not const. */
#pragma once

#include "daemon/analysis/analysis.h"

char *label_process(const struct catalog *catalog, uint32_t process);
char *label_thread(const struct catalog *catalog, uint32_t thread);
char *label_stream(const struct catalog *catalog, uint32_t device, uint32_t stream);

/* A kernel's short name, or the kind of a copy. */
char *label_operation(const struct catalog *catalog, uint32_t name, enum operation_type type);

/* The kind as the JSON report names it. */
const char *label_wait(enum wait_kind kind);
const char *label_state(enum host_state state);
