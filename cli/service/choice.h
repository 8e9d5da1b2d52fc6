/* SPDX-License-Identifier: Apache-2.0 */
/* Which of the service's summaries a command wants: by job, by user, and by kind of window. */
#pragma once

#include <stdbool.h>
#include <stream.pb-c.h>

#include "daemon/model/catalog.h"

/* A zeroed one takes every process. The strings are borrowed. */
struct choice {
	const char *job;  /* a Slurm job's id, or a PID */
	const char *user; /* a name or a number */
};

bool choice_takes(const struct choice *choice, const struct catalog *catalog, uint32_t process);

/* The one process that a summary of the service's is about, or 0. */
uint32_t summary_process(const Gpusampd__Summary *summary);

/* Whether it is of a window with the agent. Those know more, so they are not added to others. */
bool summary_is_full(const Gpusampd__Summary *summary);
