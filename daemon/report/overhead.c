// SPDX-License-Identifier: Apache-2.0
/* What the recording cost the job. */
#include "daemon/report/draft.h"

struct bill {
	double cost_ns, elapsed_ns, covered_ns;
	bool is_paced; /* a paced row also corrects the counted ones before it */
};

/* How much longer @whole_ns is than it would have been without @cost_ns. */
static double slowdown(double cost_ns, double whole_ns)
{
	return cost_ns > 0 ? cost_ns / MAX(whole_ns - cost_ns, whole_ns / 100) : 0;
}

void add_overhead(struct draft *draft)
{
	size_t count = draft->catalog->processes.count;
	AUTO_FREE struct bill *bills = xcalloc(count, sizeof(*bills));
	const struct bill *worst = NULL;

	rows_foreach(row, draft->sum, costs) {
		bills[row->process].cost_ns += row->cost_ns;
		bills[row->process].elapsed_ns += row->elapsed_ns;
		bills[row->process].is_paced |= (int)row->method == COST_PACED;
	}
	rows_foreach(row, draft->sum, processes)
		bills[row->process].covered_ns += row->covered_ns;
	for (const struct bill *bill = bills; bill < bills + count; bill++) {
		/* A process that was recorded for a moment, such as a launcher, says little. */
		if (bill->covered_ns <= 0 || bill->elapsed_ns * 10 <= draft->report->duration_ns)
			continue;
		if (!worst || bill->cost_ns / bill->elapsed_ns > worst->cost_ns / worst->elapsed_ns)
			worst = bill;
	}
	if (!worst)
		return;

	Gpusampd__Overhead *overhead = NEW(draft, draft->report->overhead, overhead);

	SET(overhead, share, slowdown(worst->cost_ns, worst->elapsed_ns));
	SET(overhead, covered_share,
	    slowdown(worst->cost_ns, MIN(worst->covered_ns, worst->elapsed_ns)));
	overhead->method = worst->is_paced ? "paced" : "counted";
}
