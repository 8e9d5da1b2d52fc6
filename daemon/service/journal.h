/* SPDX-License-Identifier: Apache-2.0 */
/* What the service tells its operator and its service manager. */
#pragma once

#include <stdint.h>

#include "daemon/base/macros.h"

/* One line on standard error, without control characters. */
void journal_say(const char *format, ...) PRINTF_LIKE(1, 2);

/* Sends a state such as "READY=1" as sd_notify(3) does. Does nothing without $NOTIFY_SOCKET. */
void journal_notify(const char *format, ...) PRINTF_LIKE(1, 2);

/* The time within which the manager expects each "WATCHDOG=1", or 0. */
int64_t journal_watchdog_ns(void);
