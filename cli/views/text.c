// SPDX-License-Identifier: Apache-2.0
#include "cli/views/text.h"

#include <ctype.h>

#include "cli/views/ranks.h"
#include "cli/views/tables.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"

#define FINDINGS_SHOWN 5

static char *describe_job(const Gpusampd__Report *report)
{
	if (!report->n_processes)
		return xstrdup("No process");

	const Gpusampd__ProcessReport *first = report->processes[0];
	if (report->n_processes > 1)
		return xasprintf("%s and %zu more process%s", first->program,
				 report->n_processes - 1, report->n_processes > 2 ? "es" : "");
	return xasprintf("%s (pid %lld)", first->program, (long long)first->pid);
}

static char *describe_devices(const Gpusampd__Report *report)
{
	if (!report->n_devices)
		return xstrdup("");
	if (report->n_devices > 1)
		return xasprintf(" on %zu x %s", report->n_devices,
				 report->devices[0]->name ?: "GPU");
	return xasprintf(" on %s", report->devices[0]->name ?: "a GPU");
}

void text_print_opening(const struct page *page, const Gpusampd__Report *report)
{
	AUTO_FREE char *job = describe_job(report);
	AUTO_FREE char *devices = describe_devices(report);
	const Gpusampd__Steps *steps = report->steps;
	char stepping[128] = "";

	if (steps)
		snprintf(stepping, sizeof(stepping), ", %lld step%s of %s", (long long)steps->count,
			 steps->count == 1 ? "" : "s", units_time(steps->median_ns).text);
	page_paragraph(page, 0, "%s%s: %s%s, level %s", job, devices,
		       units_time(report->duration_ns).text, stepping, report->level);

	if (!strcmp(report->verdict, "unknown")) {
		page_paragraph(page, 0, "No verdict: %s.", report->verdict_reason);
		return;
	}

	AUTO_FREE char *verdict = xstrdup(report->verdict);
	size_t capitals = !strcmp(verdict + 1, "pu-bound") ? 3 : 1;
	for (size_t i = 0; i < capitals; i++)
		verdict[i] = toupper(verdict[i]);
	page_paragraph(page, 0, "%s: %s.", verdict, report->verdict_reason);
}

static int64_t process_time_ns(const Gpusampd__Report *report)
{
	int64_t ns = 0;

	rows_foreach(process, report, processes)
		ns += process->covered_ns;
	return ns;
}

static void print_findings(const struct page *page, const Gpusampd__Report *report)
{
	if (report->n_findings)
		page_heading(page, "FINDINGS");

	for (size_t i = 0; i < MIN(report->n_findings, FINDINGS_SHOWN); i++) {
		const Gpusampd__Finding *finding = report->findings[i];
		AUTO_FREE char *place = DESCRIBE(finding);
		char gain[96] = "";

		if (finding->estimated_saving_ns > process_time_ns(report) / 100)
			snprintf(gain, sizeof(gain), " That saves %s %s.",
				 finding->saving_is_upper_bound ? "at most" : "about",
				 units_share(finding->estimated_saving_ns, process_time_ns(report))
					 .text);
		page_line(page, "%zu. %s", i + 1, place);
		page_paragraph(page, 3, "%s", finding->evidence);
		page_paragraph(page, 3, "Fix: %s%s", finding->advice,
			       strcmp(finding->kind, "harmless_wait") ? gain : "");
	}
	if (report->n_findings > FINDINGS_SHOWN)
		page_line(page, "   --json has %zu more.", report->n_findings - FINDINGS_SHOWN);
}

static void print_steps(const struct page *page, const Gpusampd__Report *report)
{
	const Gpusampd__Steps *steps = report->steps;
	char launches[96] = "";

	if (!steps) {
		if (report->has_blocked_ns)
			page_paragraph(page, 0, "No steps were found: %s.",
				       report->no_steps_reason);
		return;
	}

	if (steps->has_launches_per_step)
		snprintf(launches, sizeof(launches), "; launches: %.0f, which run for %s",
			 steps->launches_per_step, units_time(steps->device_ns_per_step).text);
	page_paragraph(page, 0, "Steps: median %s, p95 %s. Waits per step: %.4g, for %s%s.",
		       units_time(steps->median_ns).text, units_time(steps->p95_ns).text,
		       steps->waits_per_step, units_time(steps->blocked_ns_per_step).text,
		       launches);

	for (size_t i = 0; i < MIN(steps->n_slow, 3); i++) {
		const Gpusampd__SlowSteps *slow = steps->slow[i];
		AUTO_FREE char *place = slow->at ? DESCRIBE(slow->at) : xstrdup("several lines");

		if (slow->excess_ns > report->covered_ns / 50)
			page_line(page, "  %lld slow, by %s each, in %s", (long long)slow->count,
				  units_time(slow->excess_ns / MAX(slow->count, 1)).text, place);
	}
}

static void print_device(const struct page *page, const Gpusampd__DeviceReport *device)
{
	int64_t whole_ns = device->busy_ns + device->idle_ns;
	char communication[64] = "", unexplained[64] = "";

	if (device->communication_ns)
		snprintf(communication, sizeof(communication), " (%s in NCCL)",
			 units_share(device->communication_ns, whole_ns).text);
	if (device->unexplained_ns > whole_ns / 200)
		snprintf(unexplained, sizeof(unexplained), " (%s unexplained)",
			 units_time(device->unexplained_ns).text);
	page_line(page, "GPU %lld: busy %s, %s%s; idle %s%s.", (long long)device->index,
		  units_time(device->busy_ns).text, units_share(device->busy_ns, whole_ns).text,
		  communication, units_time(device->idle_ns).text, unexplained);
}

static void print_cost(const struct page *page, const Gpusampd__Report *report)
{
	const Gpusampd__Overhead *overhead = report->overhead;
	bool in_part = report->covered_ns < report->duration_ns * 0.99;
	char inside[64] = "";

	if (in_part)
		page_paragraph(
			page, 0,
			"Only %s of the window was recorded. Times are for that part, and so are the shares.",
			units_share(report->covered_ns, report->duration_ns).text);
	if (!overhead)
		return;

	/* A job that waits for the GPU need not be slower for the host time that it loses. */
	bool is_counted = !strcmp(overhead->method, "counted");
	const char *besides = !is_counted	  ? ", besides what CUPTI costs at rest"
			      : report->n_devices ? ", besides CUPTI's own cost"
						  : "";

	if (in_part && overhead->covered_share >= 0.01)
		snprintf(inside, sizeof(inside), ", and up to %s in the recorded part",
			 units_share(overhead->covered_share, 1).text);
	page_paragraph(page, 0, "%s %s%s%s%s.",
		       is_counted ? "Recording took" : "Recording slowed the job by",
		       units_rough_share(overhead->share, 1).text,
		       is_counted ? " of the host's time" : "", inside, besides);
}

static void print_closing(const struct page *page, const Gpusampd__Report *report, size_t top)
{
	fputc('\n', page->out);
	print_steps(page, report);
	for (size_t i = 0; i < MIN(report->n_devices, top); i++)
		print_device(page, report->devices[i]);
	if (report->has_blocked_ns && !report->blocked_ns)
		page_line(page, "The host never waited for the GPU.");
	if (report->if_all_removed)
		page_paragraph(page, 0, "Removing every wait would save %s.",
			       units_rough_share(report->if_all_removed->estimated_saving_ns,
						 process_time_ns(report))
				       .text);
	print_cost(page, report);
	for (size_t i = 0; i < report->n_notes; i++)
		page_paragraph(page, 0, "%s", report->notes[i]);
	if (report->level_reason[0])
		page_paragraph(page, 0, "Level %s: %s", report->level, report->level_reason);
}

void text_print_report(FILE *out, const Gpusampd__Report *report, enum grouping by, int top)
{
	struct page page = page_open(out);

	text_print_opening(&page, report);
	print_findings(&page, report);
	if (report->n_tree)
		tables_print_tree(&page, report);
	else if (by == BY_OPERATOR)
		tables_print_operators(&page, report, top);
	else if (by == BY_KERNEL)
		tables_print_kernels(&page, report, top);
	else if (by == BY_RANK)
		ranks_print(&page, report, top);
	else if (by == BY_FUNCTION)
		tables_print_lines(&page, report, report->functions, report->n_functions, top);
	else
		tables_print_lines(&page, report, report->lines, report->n_lines, top);
	/* The table of ranks has said what each device did. */
	print_closing(&page, report, by == BY_RANK ? 0 : top);
}
