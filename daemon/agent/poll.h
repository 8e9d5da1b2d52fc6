/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Samples every Python thread's stack from the agent's own thread, for a process that cannot be
 * read from outside. No thread is paused, and the kernel does each read, so a frame that is freed
 * meanwhile costs a sample and never a fault.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes the samples that are due, if a daemon is @served. Returns when the next are. */
int64_t poll_step(bool served);
