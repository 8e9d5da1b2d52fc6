/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The command under `run`, which should not be able to tell that gpusampd is there. It keeps the
 * streams, the process group and the signal settings that gpusampd was given, and gets each signal
 * once. Nothing ties its life to ours. There is one child at most, as this owns the signal
 * handlers.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/base/error.h"

struct child_options {
	char **argv;
	char *const *environment;
	bool stdout_to_stderr; /* the recording has taken the standard output */
};

/* Returns once the command has been executed, or could not be. */
int child_start(const struct child_options *options, pid_t *ret_pid, struct error *err);

/* Becomes the command. Returns only if that fails. */
int child_become(const struct child_options *options, struct error *err);

/* The exit status that a shell gives for the error of either: 127 or 126. */
int child_failure_status(int rc);

bool child_has_ended(void);

/* Waits for the command, and returns its exit status, or dies of the signal that ended it. */
int child_finish(void);
