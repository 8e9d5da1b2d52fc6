/* SPDX-License-Identifier: Apache-2.0 */
/* Shows a recording on the live screen while it is being made. */
#pragma once

#include "cli/live/live.h"
#include "cli/record/record.h"

/* Zero it, and set @is_wanted. */
struct follower {
	bool is_wanted;
	struct live *live;
	int64_t shown_until_ns;
};

/*
 * Call it at each step. It opens the screen once the window has opened, stops the session when the
 * user quits, and closes the screen when the window closes. Returns whether the screen is open.
 */
bool follower_step(struct follower *follower, struct record *record,
		   const struct origin_rules *rules);

void follower_close(struct follower *follower);
