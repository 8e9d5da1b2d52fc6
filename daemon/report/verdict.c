// SPDX-License-Identifier: Apache-2.0
/* The report's devices, why they idle, and the verdict. */
#include "daemon/report/draft.h"

#define GPU_BOUND_SHARE 0.8
#define DECIDING_SHARE 0.2
#define UNEXPLAINED_SHARE 0.2
#define LEAST_STEADY_SHARE 0.05

struct contender {
	const char *verdict, *what;
	int64_t ns;
};

static void add_device(struct draft *draft, const Gpusampd__DeviceTime *time)
{
	const struct device *device = &draft->catalog->devices.items[time->device];
	Gpusampd__DeviceReport *row = APPEND(draft, draft->report, devices, device_report);

	row->hostname = device->hostname ? draft_text(draft, device->hostname) : NULL;
	SET(row, index, device->index);
	row->uuid = device->uuid ? draft_text(draft, device->uuid) : NULL;
	row->name = device->name ? draft_text(draft, device->name) : NULL;
	SET(row, busy_ns, time->busy_ns);
	SET(row, idle_ns, time->covered_ns - time->busy_ns);
	SET(row, communication_ns, time->communication_ns);
	SET(row, unexplained_ns, time->unexplained_ns);
	SET(row, unrecorded_ns, time->unrecorded_ns);
	SET(row, compute_ns, time->compute_ns);
	SET(row, exposed_communication_ns, time->exposed_communication_ns);
	SET(row, exposed_transfer_ns,
	    time->busy_ns - time->compute_ns - time->exposed_communication_ns);
}

static bool is_apart(size_t cause)
{
	return cause == CAUSE(START_UP) || cause == CAUSE(COMPILATION) || cause == CAUSE(PROMPT);
}

/* Waiting for a CPU stretches every other cause alike, so it has a finding and no verdict. */
static const char *verdict_of(size_t cause)
{
	switch (cause) {
	case CAUSE(LAUNCH_OVERHEAD):
	case CAUSE(ALLOCATION):
		return "launch-bound";
	case CAUSE(RESTART):
		return "sync-bound";
	case CAUSE(DATA_LOADING):
	case CAUSE(IO):
		return "input-bound";
	case CAUSE(RUN_QUEUE):
	case CAUSE(STAGING):
		return NULL;
	default:
		return is_apart(cause) ? NULL : "cpu-bound";
	}
}

static void decide(struct draft *draft, const char *verdict, char *reason)
{
	draft->report->verdict = (char *)verdict;
	draft->report->verdict_reason = reason;
}

static struct contender strongest(struct draft *draft, int64_t exposed_communication_ns)
{
	struct contender best = {"communication-bound",
				 "communication with no other kernel running",
				 exposed_communication_ns};
	struct contender transfer = {"transfer-bound", "copies with no kernel running",
				     draft->exposed_transfer_ns + draft->idle_ns[CAUSE(STAGING)]};

	if (transfer.ns > best.ns)
		best = transfer;
	for (size_t cause = 0; cause < CAUSES; cause++)
		if (verdict_of(cause) && draft->idle_ns[cause] > best.ns)
			best = (struct contender){verdict_of(cause),
						  report_cause_in_words(figures_cause_name(cause)),
						  draft->idle_ns[cause]};
	return best;
}

static void judge(struct draft *draft, int64_t exposed_communication_ns, int64_t unexplained_ns)
{
	double steady_ns = draft->steady_ns;
	struct contender best = strongest(draft, exposed_communication_ns);
	struct label computing = units_share(draft->compute_ns, steady_ns);
	struct label lost = units_share(best.ns, steady_ns);

	SET(draft->report, steady_ns, draft->steady_ns);
	SET(draft->report, steady_idle_ns, MAX(0, draft->steady_ns - draft->busy_ns));
	if (draft->compute_ns >= GPU_BOUND_SHARE * steady_ns)
		decide(draft, "gpu-bound",
		       draft_format(draft,
				    "the GPU is busy %s of the time and the host waits for it %s",
				    units_share(draft->busy_ns, steady_ns).text,
				    units_share(draft->total.blocked_ns, draft->report->thread_ns)
					    .text));
	else if (unexplained_ns > UNEXPLAINED_SHARE * steady_ns)
		decide(draft, "unknown",
		       draft_format(
			       draft,
			       "for %s of the time the GPU seems idle with work queued, so records are missing or it is shared",
			       units_share(unexplained_ns, steady_ns).text));
	else if (best.ns < DECIDING_SHARE * steady_ns)
		decide(draft, "mixed",
		       draft_format(
			       draft,
			       "the GPU computes %s of the time, and the largest loss, %s, is only %s",
			       computing.text, best.what, lost.text));
	else
		decide(draft, best.verdict,
		       draft_format(draft, "the GPU computes %s of the time, and %s goes to %s",
				    computing.text, lost.text, best.what));
}

static void note_time_apart(struct draft *draft, int64_t covered_ns, int64_t unrecorded_ns)
{
	for (size_t cause = 0; cause < CAUSES; cause++)
		if (is_apart(cause) && draft->idle_ns[cause] > covered_ns / 100)
			draft_note(draft,
				   draft_format(draft, "The verdict leaves out %s of %s.",
						units_time(draft->idle_ns[cause]).text,
						report_cause_in_words(figures_cause_name(cause))));
	if (unrecorded_ns > covered_ns / 100)
		draft_note(
			draft,
			draft_format(
				draft,
				"The verdict leaves out %s in which the GPU ran work from before the recording.",
				units_time(unrecorded_ns).text));
}

void add_verdict(struct draft *draft)
{
	int64_t busiest_ns = 0, covered_ns = 0, apart_ns = 0;
	int64_t exposed_communication_ns = 0, unexplained_ns = 0, unrecorded_ns = 0;
	struct map is_working = {0};

	rows_foreach(time, draft->sum, devices) {
		add_device(draft, time);
		busiest_ns = MAX(busiest_ns, time->busy_ns);
	}
	/* A device that a job only touches would make the busy ones look half idle. */
	rows_foreach(time, draft->sum, devices) {
		if (time->busy_ns < busiest_ns / 20)
			continue;
		*map_at(&is_working, time->device) = true;
		covered_ns += time->covered_ns;
		draft->busy_ns += time->busy_ns;
		draft->compute_ns += time->compute_ns;
		exposed_communication_ns += time->exposed_communication_ns;
		unexplained_ns += time->unexplained_ns - time->unrecorded_ns;
		unrecorded_ns += time->unrecorded_ns;
	}
	rows_foreach(idle, draft->sum, idles) {
		uint32_t cause = figures_cause_of(draft, idle);

		ADD_SHARE(draft, draft->report, idle_causes, figures_cause_name(cause),
			  idle->idle_ns);
		if (map_get(&is_working, idle->device)) {
			draft->idle_ns[cause] += idle->idle_ns;
			apart_ns += is_apart(cause) ? idle->idle_ns : 0;
		}
	}
	SORT_BY(draft->report, idle_causes, ns);
	map_free(&is_working);

	draft->exposed_transfer_ns = draft->busy_ns - draft->compute_ns - exposed_communication_ns;
	draft->steady_ns = covered_ns - apart_ns - unrecorded_ns;
	draft->steady_process_ns = draft->process_ns;
	if (covered_ns > 0 && apart_ns > 0) {
		int64_t traced_ns = 0;

		rows_foreach(time, draft->sum, processes)
			traced_ns += (int)time->level >= LEVEL_TRACE ? time->covered_ns : 0;
		draft->steady_process_ns =
			(__int128)traced_ns * (covered_ns - apart_ns) / covered_ns;
	}

	if (!draft->knows_device)
		decide(draft, "unknown",
		       draft_format(draft, "the level %s does not see the GPU's work",
				    draft->report->level));
	else if (!draft->busy_ns || draft->steady_ns <= 0)
		decide(draft, "unknown", "no work was seen to run on a GPU during the recording");
	else if (draft->steady_ns < LEAST_STEADY_SHARE * covered_ns)
		decide(draft, "unknown",
		       "nearly all of the recording is start-up, compilation, a prompt or earlier work");
	else
		judge(draft, exposed_communication_ns, unexplained_ns);
	note_time_apart(draft, covered_ns, unrecorded_ns);

	/* Shares of so little would make findings out of nothing. */
	if (draft->steady_ns < LEAST_STEADY_SHARE * covered_ns)
		draft->steady_ns = 0;
}
