/* SPDX-License-Identifier: Apache-2.0 */
/* Asks terminfo about $TERM. It has a file to itself, as <term.h> makes macros of common words. */
#pragma once

#include <stdbool.h>

/* Whether the terminal is known and can place its cursor. Writes nothing to it. */
bool terminfo_is_enough(void);
