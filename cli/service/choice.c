// SPDX-License-Identifier: Apache-2.0
#include "cli/service/choice.h"

#include <stdio.h>

#include "proto/messages.h"

static bool names(const char *wanted, const char *name, long long number)
{
	char digits[24];

	snprintf(digits, sizeof(digits), "%lld", number);
	return !wanted || (name[0] && !strcmp(wanted, name)) || !strcmp(wanted, digits);
}

bool choice_takes(const struct choice *choice, const struct catalog *catalog, uint32_t process)
{
	const struct process *known = &catalog->processes.items[process];

	return process && names(choice->job, catalog_text(catalog, known->job), known->pid) &&
	       names(choice->user, catalog_text(catalog, known->user), known->uid);
}

uint32_t summary_process(const Gpusampd__Summary *summary)
{
	if (summary->n_processes)
		return summary->processes[0]->process;
	if (summary->n_costs)
		return summary->costs[0]->process;
	return summary->n_losses ? summary->losses[0]->process : 0;
}

bool summary_is_full(const Gpusampd__Summary *summary)
{
	rows_foreach(row, summary, processes)
		if (row->level >= GPUSAMPD__LEVEL__LEVEL_NO_EBPF)
			return true;
	rows_foreach(row, summary, costs)
		if (row->method == GPUSAMPD__COST_METHOD__COST_PACED)
			return true;
	return summary->n_devices;
}
