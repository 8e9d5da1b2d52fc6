// SPDX-License-Identifier: Apache-2.0
#include "cli/views/ranks.h"

#include "cli/views/tables.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"

#define CELL(row, field, whole) cell((row)->has_##field, (row)->field, (row)->whole).text

static struct label cell(bool is_known, int64_t ns, int64_t whole_ns)
{
	struct label label = {"-"};

	if (is_known)
		snprintf(label.text, sizeof(label.text), "%s %5s", units_time(ns).text,
			 units_share(ns, whole_ns).text);
	return label;
}

static bool is_straggler(const Gpusampd__Report *report, const Gpusampd__RankReport *row)
{
	const Gpusampd__Straggler *straggler = report->straggler;

	return straggler && straggler->rank == row->rank && straggler->pid == row->pid &&
	       !strcmp(straggler->hostname ?: "", row->hostname ?: "");
}

static void print_rank(const struct page *page, const Gpusampd__Report *report,
		       const Gpusampd__RankReport *row)
{
	AUTO_FREE char *rank = row->has_rank ? xasprintf("%lld", (long long)row->rank) : NULL;
	AUTO_FREE char *process = xasprintf("%s%s%lld", row->hostname ?: "",
					    row->hostname ? ":" : "", (long long)row->pid);

	page_line(page, "%c%4s %14s %14s %14s %14s %14s  %s", is_straggler(report, row) ? '*' : ' ',
		  rank ?: "-", CELL(row, compute_ns, device_covered_ns),
		  CELL(row, communication_ns, device_covered_ns),
		  CELL(row, exposed_communication_ns, device_covered_ns),
		  CELL(row, idle_ns, device_covered_ns), CELL(row, blocked_ns, covered_ns),
		  process);
}

static int by_communication(const void *a, const void *b)
{
	const Gpusampd__RankReport *x = *(Gpusampd__RankReport *const *)a;
	const Gpusampd__RankReport *y = *(Gpusampd__RankReport *const *)b;

	return COMPARE((double)x->communication_ns / MAX(x->device_covered_ns, 1),
		       (double)y->communication_ns / MAX(y->device_covered_ns, 1))
		       ?: COMPARE(x->rank, y->rank);
}

static void print_table(const struct page *page, const Gpusampd__Report *report, size_t top)
{
	size_t count = report->n_ranks, hidden = count - MIN(count, top), first = (top + 1) / 2;
	AUTO_FREE Gpusampd__RankReport **rows = xcalloc(count, sizeof(*rows));

	memcpy(rows, report->ranks, count * sizeof(*rows));
	if (hidden)
		qsort(rows, count, sizeof(*rows), by_communication);
	page_heading(page, "%5s %14s %14s %14s %14s %14s  %s", "RANK", "COMPUTE", "NCCL",
		     "EXPOSED NCCL", "GPU IDLE", "HOST BLOCKED", "PROCESS");
	for (size_t i = 0; i < count; i++) {
		if (i < first || i >= first + hidden)
			print_rank(page, report, rows[i]);
		else if (i == first)
			page_line(page, "      %zu more, by time in NCCL; --top %zu shows all",
				  hidden, count);
	}
}

static void print_straggler(const struct page *page, const Gpusampd__Straggler *straggler)
{
	page_paragraph(page, 0, "* The others wait for %s %lld, usually for %s each.",
		       straggler->has_rank ? "rank" : "pid",
		       (long long)(straggler->has_rank ? straggler->rank : straggler->pid),
		       units_time(straggler->others_wait_ns).text);
	rows_foreach(cause, straggler, idle_causes)
		page_paragraph(page, 2, "Its GPU idles %s more than theirs because of %s.",
			       units_time(cause->ns).text, report_cause_in_words(cause->name));

	if (straggler->n_lines)
		page_heading(page, "%8s %26s  %s", "EXTRA", "MAIN CAUSE", "THE STRAGGLER'S LINE");
	rows_foreach(line, straggler, lines) {
		AUTO_FREE char *place = DESCRIBE(line);

		page_line(page, "%8s %26s  %s", units_time(line->extra_ns).text,
			  report_extra_in_words(line->cause), place);
	}
}

void ranks_print(const struct page *page, const Gpusampd__Report *report, size_t top)
{
	if (!report->n_ranks) {
		page_heading(page, "No process was seen to use a GPU, so there are no ranks.");
		return;
	}

	print_table(page, report, top);
	if (report->ranks[0]->has_compute_ns && !report->ranks[0]->has_idle_ns)
		page_paragraph(
			page, 0,
			"Ranks share a GPU, so their times are sums over their own kernels.");
	if (report->straggler)
		print_straggler(page, report->straggler);
	else
		page_paragraph(page, 0, "No straggler is named: %s.", report->no_straggler_reason);
}
