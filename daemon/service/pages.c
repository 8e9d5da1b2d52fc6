// SPDX-License-Identifier: Apache-2.0
/* The pages for a browser: the node's jobs, and the report of one. Links are relative. */
#include <limits.h>

#include "daemon/base/text.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"
#include "daemon/service/nvml.h"
#include "daemon/service/routes.h"

#define HTML "text/html; charset=utf-8"
#define CELL_LIMIT_BYTES 512

static const char page_head[] =
	"<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
	"<meta name=\"viewport\" content=\"width=device-width\">\n"
	"<meta http-equiv=\"refresh\" content=\"10\"><link rel=\"icon\" href=\"data:,\">\n"
	"<style>:root{color-scheme:light dark}body{font:15px system-ui,sans-serif;margin:2rem}"
	"table{border-collapse:collapse}th,td{padding:.4rem 1.2rem .4rem 0;text-align:left;"
	"border-bottom:1px solid #8885}p{max-width:45rem;opacity:.8}</style>\n";

static void put_text(FILE *out, const char *text)
{
	AUTO_FREE char *valid = text_to_utf8(text, strlen(text), CELL_LIMIT_BYTES);

	text_make_printable(valid);
	for (const char *at = valid; *at; at++) {
		if (strchr("<>&\"'", *at))
			fprintf(out, "&#%d;", *at);
		else
			fputc(*at, out);
	}
}

static void put_cell(FILE *out, const char *text)
{
	fputs("<td>", out);
	put_text(out, text);
}

static Gpusampd__Report *recent_report(const struct job *job, bool full,
				       const struct report_options *options)
{
	AUTO(tally_free) struct tally *tally = tally_new();

	job_add_recent(job, full, tally);
	return tally->sum.n_processes ? report_new(job->catalog, tally, options) : NULL;
}

static void put_figures(FILE *out, const Gpusampd__Report *report)
{
	bool has_waits = report && report->has_blocked_ns && report->thread_ns;
	const Gpusampd__Line *top = has_waits && report->n_lines ? report->lines[0] : NULL;
	AUTO_FREE char *place = top && top->blocked_ns
					? report_place_name(top->file, top->line, top->function)
					: NULL;

	put_cell(out, report && report->steps ? units_time(report->steps->median_ns).text : "");
	put_cell(out, has_waits ? units_share(report->blocked_ns, report->thread_ns).text : "");
	put_cell(out, place ?: "");
}

static void put_job(FILE *out, const struct job *job)
{
	const struct identity *identity = &job->identity;
	const struct report_options options = {0};
	AUTO(report_free) Gpusampd__Report *plain = recent_report(job, false, &options);
	AUTO(report_free) Gpusampd__Report *full = recent_report(job, true, &options);

	fprintf(out, "<tr><td><a href=\"job?pid=%d\">", identity->pid);
	put_text(out, identity->program[0] ? identity->program : "?");
	fprintf(out, "</a><td>%d", identity->pid);
	put_cell(out, identity->user);
	fputs("<td>", out);
	if (identity->rank >= 0)
		fprintf(out, "%d", identity->rank);
	put_cell(out, identity->job);
	put_cell(out, identity->container);
	put_cell(out, level_name(job->counters.level));
	put_figures(out, plain ?: full);
	fputs("<td>", out);
	if (full)
		fprintf(out, "<a href=\"job?pid=%d&amp;full=1\">%s</a>", identity->pid,
			full->verdict ?: "report");
	fputc('\n', out);
}

static void put_jobs(FILE *out, const struct node *node)
{
	size_t shown = 0;

	vec_foreach(job, &node->jobs) {
		if (!(*job)->process)
			continue;
		if (!shown++)
			fputs("<table><tr><th>Program<th>PID<th>User<th>Rank<th>Slurm job"
			      "<th>Container<th>Level<th>Step<th>Blocked<th>Most on<th>Full windows\n",
			      out);
		put_job(out, *job);
	}
	if (shown)
		fprintf(out,
			"</table><p>Figures are of the last %d minutes at most. Blocked is the share of "
			"time spent waiting for the GPU, which is high in a well-tuned job.</p>\n",
			JOB_RECENT_MINUTES);
	else
		fputs("<p>No Python process that uses CUDA is being recorded.</p>\n", out);
}

static void put_devices(FILE *out, const struct node *node)
{
	struct nvml_reading reading;

	nvml_read(node->nvml, &reading);
	if (!reading.count)
		return;
	fputs("<h2>GPUs</h2><table><tr><th>GPU<th>Model<th>Utilisation (coarse, from NVML)\n", out);
	for (size_t i = 0; i < reading.count; i++) {
		const struct nvml_device *device = &reading.devices[i];

		fprintf(out, "<tr><td>%u", device->index);
		put_cell(out, device->name);
		put_cell(out, device->busy_percent < 0
				      ? "not known"
				      : units_share(device->busy_percent, 100).text);
	}
	fputs("</table>\n", out);
}

void route_index(struct node *node, struct evhttp_request *request,
		 UNUSED const struct evkeyvalq *query)
{
	struct body body;
	FILE *out = body_open(&body);

	fputs(page_head, out);
	fputs("<title>gpusampd on ", out);
	put_text(out, node->hostname);
	fputs("</title><h1>Jobs on ", out);
	put_text(out, node->hostname);
	fputs("</h1>\n", out);
	put_jobs(out, node);
	put_devices(out, node);
	fputs("<p><a href=\"metrics\">metrics</a> · <a href=\"debug/pprof/profile?seconds=10\">"
	      "10 s as pprof</a> · <a href=\"healthz\">health</a> · <code>/stream</code> is for "
	      "<code>gpusampd watch</code></p></html>\n",
	      out);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Security-Policy",
			  "default-src 'none'; style-src 'unsafe-inline'; img-src data:");
	body_send(&body, request, HTML);
}

void route_job(struct node *node, struct evhttp_request *request, const struct evkeyvalq *query)
{
	const struct report_options options = {.with_stacks = true, .with_course = true};
	const struct job *job = NULL;
	int pid = 0, full = 0;

	if (!http_take_number(request, query, "pid", INT_MAX, &pid) ||
	    !http_take_number(request, query, "full", 1, &full))
		return;
	vec_foreach(other, &node->jobs)
		if ((*other)->identity.pid == pid)
			job = *other;

	/* The levels know different things, so one report never mixes them. */
	AUTO(report_free)
	Gpusampd__Report *report =
		job ? recent_report(job, full, &options) ?: recent_report(job, !full, &options)
		    : NULL;
	if (!report) {
		http_reply_text(request, HTTP_NOTFOUND,
				"process %d is not being recorded; for a job that has gone, try: "
				"gpusampd report --since 2h --job %d",
				pid, pid);
		return;
	}

	struct body body;
	node->views.html(body_open(&body), report, job->catalog);
	body_send(&body, request, HTML);
}
