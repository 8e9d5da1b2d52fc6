/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The environment in which a command, and every Python process below it, loads the agent by itself.
 * That takes no privilege. The agent lies dormant until link_open() by the same user or root. Its
 * file is kept in a private folder, and outlives gpusampd.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"

struct launch;

/*
 * With @record, a process that initialises CUDA first waits, for two seconds at most, for a
 * link_open() and a link_request(), so that its very first call is recorded. Without it (standby,
 * or a delayed recording) nothing ever waits.
 */
int launch_prepare(bool record, struct launch **ret_launch, struct error *err);

/* This process's environment with the agent added, for execve(). It belongs to @launch. */
char *const *launch_environment(const struct launch *launch);

/* Call when the recording ends: from then on no process waits for a link. */
void launch_free(struct launch *launch);
DEFINE_AUTO(struct launch, launch_free)
