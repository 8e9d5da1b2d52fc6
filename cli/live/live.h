/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The live screen, in the manner of top. It owns the terminal on the standard input and output from
 * live_open() to live_close(), so print nothing in between. It never waits and has no thread, and
 * SIGINT, SIGTERM and SIGHUP stay the caller's. One at a time.
 *
 *	struct live *live = live_open(rules);		NULL: print plain text instead
 *	do {
 *		wait for your own input, and for the standard input or LIVE_POLL_MS;
 *		live_update(live, catalog, tally);	when there is something new, about once a
 *second } while (live_poll(live)); live_close(live);
 *	show_report(...);				which stays in the scrollback
 */
#pragma once

#include <stdbool.h>

#include "daemon/analysis/origin.h"
#include "daemon/analysis/tally.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/macros.h"
#include "daemon/model/catalog.h"

/* Keys feel prompt if live_poll() is called this often. */
#define LIVE_POLL_MS 50

struct live;

/*
 * Takes the terminal. Returns NULL, having changed nothing, if this is not the foreground job of a
 * terminal that terminfo knows and that can move its cursor. Borrows @rules, which may be NULL.
 */
struct live *live_open(const struct origin_rules *rules);

/* Gives the terminal back as it was. */
void live_close(struct live *live);
DEFINE_AUTO(struct live, live_close)

/* What the source is doing, such as "Attaching". It is all that shows until there are figures. */
void live_set_status(struct live *live, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * Shows a copy of @tally, unless the user has paused. @catalog may grow, and is borrowed until
 * live_close(), or until a call with another catalog, which ends a pause. NULL for both lets go.
 */
void live_update(struct live *live, const struct catalog *catalog, const struct tally *tally);

/* Takes the keys that are waiting, and draws what has changed. Returns false once the user quits.
 */
bool live_poll(struct live *live);
