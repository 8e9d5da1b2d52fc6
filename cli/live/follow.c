// SPDX-License-Identifier: Apache-2.0
#include "cli/live/follow.h"

#include "daemon/base/clock.h"

static void show(struct follower *follower, struct record *record)
{
	const struct session_status *status = record_status(record);
	const struct tally *tally = record_tally(record);
	long long seconds = MAX(0, monotonic_ns() - status->start_ns) / SECOND;

	live_set_status(follower->live, "Recording %u process%s for %lld:%02lld", status->processes,
			status->processes == 1 ? "" : "es", seconds / 60, seconds % 60);
	if (tally->sum.end_ns != follower->shown_until_ns)
		live_update(follower->live, record_catalog(record), tally);
	follower->shown_until_ns = tally->sum.end_ns;
}

bool follower_step(struct follower *follower, struct record *record,
		   const struct origin_rules *rules)
{
	if (record_status(record)->state != SESSION_RECORDING) {
		follower_close(follower);
		return false;
	}
	if (follower->is_wanted)
		follower->live = live_open(rules);
	follower->is_wanted = false;
	if (!follower->live)
		return false;

	show(follower, record);
	if (!live_poll(follower->live))
		record_stop(record);
	return true;
}

void follower_close(struct follower *follower)
{
	live_close(MOVE(follower->live));
}
