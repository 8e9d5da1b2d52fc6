// SPDX-License-Identifier: Apache-2.0
/* gpusampd export: writes recordings and traces as a web page, or for other tools. */
#include <errno.h>
#include <getopt.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/export/csv.h"
#include "cli/export/destination.h"
#include "cli/export/folded.h"
#include "cli/export/perfetto.h"
#include "cli/export/pprof.h"
#include "cli/html/html.h"
#include "cli/html/timelines.h"
#include "cli/load.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"

#define FORMAT_NAMES "html, pprof, perfetto, folded or csv"

extern const struct command export_command;

struct request {
	char *const *paths;
	size_t path_count;
	const struct format *format;
	const char *output;
	const struct measure *measure;
	const char *table;
	bool full_stacks;
	struct origin_rules rules;
};

struct format {
	const char *name, *suffix;
	const char *next; /* what to do with the file */
	bool is_binary;
	int (*write)(FILE *out, struct catalog *catalog, const struct request *request,
		     struct error *err);
};

static Gpusampd__Report *report_of(const struct catalog *catalog, const struct tally *tally,
				   const struct request *request)
{
	struct report_options options = {
		.rules = &request->rules, .with_stacks = true, .with_course = true};

	return report_new(catalog, tally, &options);
}

static int load_report(struct catalog *catalog, const struct request *request,
		       Gpusampd__Report **ret_report, struct error *err)
{
	AUTO(tally_free) struct tally *tally = tally_new();
	int rc = load_tally(request->paths, request->path_count, catalog, &request->rules, tally,
			    err);
	if (rc < 0)
		return rc;

	AUTO(report_free) Gpusampd__Report *report = report_of(catalog, tally, request);
	if (request->measure && !measure_is_known(request->measure, report)) {
		error_say(err, 0, "the measure %s is not known at the level %s",
			  request->measure->name, report->level);
		return error_hint(err, -ENODATA,
				  "'gpusampd report --json' shows the figures that this file has");
	}
	*ret_report = MOVE(report);
	return 0;
}

static int write_html(FILE *out, struct catalog *catalog, const struct request *request,
		      struct error *err)
{
	AUTO(tally_free) struct tally *tally = tally_new();
	AUTO(step_timelines_free)
	struct step_timelines *timelines = step_timelines_new(catalog, &request->rules);
	int rc = load_files(request->paths, request->path_count, catalog, &request->rules,
			    step_timelines_client(timelines, tally), err);
	if (rc < 0)
		return rc;

	AUTO(report_free) Gpusampd__Report *report = report_of(catalog, tally, request);
	step_timelines_choose(timelines, report);
	html_write(out, report, catalog, timelines);
	return 0;
}

static int write_pprof(FILE *out, struct catalog *catalog, const struct request *request,
		       struct error *err)
{
	AUTO(report_free) Gpusampd__Report *report = NULL;
	struct pprof_options options = {.measure = request->measure ? request->measure->name : NULL,
					.full_stacks = request->full_stacks};
	int rc = load_report(catalog, request, &report, err);

	if (report)
		pprof_write(out, report, &options);
	return rc;
}

static int write_perfetto(FILE *out, struct catalog *catalog, const struct request *request,
			  struct error *err)
{
	AUTO(perfetto_free) struct perfetto *perfetto = perfetto_new(out, catalog, &request->rules);
	int rc = load_files(request->paths, request->path_count, catalog, &request->rules,
			    perfetto_client(perfetto), err);

	if (rc < 0 || !perfetto_is_empty(perfetto))
		return rc;
	error_say(err, 0, "the input has no single events, which a Perfetto trace is made of");
	return error_hint(err, -ENODATA,
			  "use --format html, or record with 'gpusampd attach PID --output FILE'");
}

static int write_folded(FILE *out, struct catalog *catalog, const struct request *request,
			struct error *err)
{
	AUTO(report_free) Gpusampd__Report *report = NULL;
	int rc = load_report(catalog, request, &report, err);
	if (!report)
		return rc;

	const struct measure *measure = request->measure ?: measure_default(report);
	if (!measure_total(measure, report))
		fprintf(stderr,
			"gpusampd: no stack has any of the measure %s; --measure picks another\n",
			measure->name);
	folded_write(out, report, measure);
	return 0;
}

static int write_csv(FILE *out, struct catalog *catalog, const struct request *request,
		     struct error *err)
{
	AUTO(report_free) Gpusampd__Report *report = NULL;
	int rc = load_report(catalog, request, &report, err);

	if (report)
		csv_write(out, report, request->table ?: "lines");
	return rc;
}

static const struct format formats[] = {
	{"html", ".html", "Open it in a browser.", false, write_html},
	{"pprof", ".pprof", "View it with 'go tool pprof -top -lines'.", true, write_pprof},
	{"perfetto", ".pftrace", "Open it at https://ui.perfetto.dev.", true, write_perfetto},
	{"folded", ".folded", "View it with speedscope or flamegraph.pl.", false, write_folded},
	{"csv", ".csv", "Times are in nanoseconds.", false, write_csv},
};

static const struct format *find_format(const char *name, const char *output)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (name ? !strcmp(name, formats[i].name)
			 : text_ends_with(output, formats[i].suffix))
			return &formats[i];
	return NULL;
}

static const char *find_table(const char *by)
{
	static const char *const tables[][2] = {{"line", "lines"},
						{"function", "functions"},
						{"operator", "operators"},
						{"kernel", "kernels"}};

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		if (!strcmp(by, tables[i][0]))
			return tables[i][1];
	return NULL;
}

static bool replaces_input(const struct request *request)
{
	struct stat output, input;

	if (!strcmp(request->output, "-") || stat(request->output, &output) < 0 ||
	    !S_ISREG(output.st_mode))
		return false;
	for (size_t i = 0; i < request->path_count; i++) {
		int rc = strcmp(request->paths[i], "-") ? stat(request->paths[i], &input)
							: fstat(STDIN_FILENO, &input);

		if (rc == 0 && input.st_dev == output.st_dev && input.st_ino == output.st_ino)
			return true;
	}
	return false;
}

/* Returns what is wrong with the request, or NULL. */
static const char *find_misuse(const struct request *request)
{
	if (!request->path_count)
		return "export needs a recording or a PyTorch profiler trace";
	if (!request->output[0])
		return "export needs --output FILE, or --output - for the standard output";
	if (!request->format)
		return "export needs --format " FORMAT_NAMES;
	if (request->measure && request->format->write != write_folded &&
	    request->format->write != write_pprof)
		return "--measure is for the formats folded and pprof; the others hold every measure";
	if (request->table && request->format->write != write_csv)
		return "--by is for the format csv";
	if (request->full_stacks && request->format->write != write_pprof)
		return "--full-stacks is for the format pprof";
	if (replaces_input(request))
		return "--output names one of the inputs, which would be lost";
	return NULL;
}

static int export(const struct request *request, struct error *err)
{
	AUTO(destination_free) struct destination *destination = NULL;
	int rc = destination_open(request->output, &destination, err);
	if (rc < 0)
		return rc;

	FILE *out = destination_stream(destination);
	if (request->format->is_binary && isatty(fileno(out))) {
		error_say(err, 0, "%s is not text, so it cannot go to a terminal",
			  request->format->name);
		return error_hint(err, -EINVAL, "give --output a file name, or add a pipe");
	}

	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	rc = request->format->write(out, catalog, request, err);
	if (rc < 0)
		return rc;

	ssize_t size_bytes = destination_finish(destination, err);
	if (size_bytes <= 0)
		return size_bytes;
	text_printf(stderr, "Wrote %s (%s). %s", request->output, units_size(size_bytes).text,
		    request->format->next);
	fputc('\n', stderr);
	return 0;
}

static void request_free(struct request *request)
{
	origin_rules_free(&request->rules);
}

static int take_option(struct request *request, int option, char **argv)
{
	switch (option) {
	case 'f':
		request->format = find_format(optarg, NULL);
		return request->format ? 0
				       : command_misuse(&export_command,
							"--format takes " FORMAT_NAMES ", not '%s'",
							optarg);
	case 'o':
		request->output = optarg;
		return 0;
	case 'm':
		request->measure = measure_find(optarg);
		return request->measure
			       ? 0
			       : command_misuse(
					 &export_command,
					 "--measure takes a name such as blocked, device, caused_idle or cpu, not '%s'",
					 optarg);
	case 'b':
		request->table = find_table(optarg);
		return request->table
			       ? 0
			       : command_misuse(
					 &export_command,
					 "--by takes line, function, operator or kernel, not '%s'",
					 optarg);
	case 's':
		request->full_stacks = true;
		return 0;
	case 'u':
		vec_push(&request->rules.user_code, optarg);
		return 0;
	case 'l':
		vec_push(&request->rules.libraries, optarg);
		return 0;
	default:
		return command_bad_option(&export_command, option, argv);
	}
}

static int run_export(int argc, char **argv)
{
	static const struct option long_options[] = {
		{"format", required_argument, NULL, 'f'},
		{"output", required_argument, NULL, 'o'},
		{"measure", required_argument, NULL, 'm'},
		{"by", required_argument, NULL, 'b'},
		{"full-stacks", no_argument, NULL, 's'},
		{"user-code", required_argument, NULL, 'u'},
		{"library", required_argument, NULL, 'l'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	__attribute__((cleanup(request_free))) struct request request = {.output = ""};
	struct error err = {0};

	for (int option; (option = getopt_long(argc, argv, ":ho:", long_options, NULL)) != -1;) {
		if (option == 'h')
			return command_help(&export_command);

		int status = take_option(&request, option, argv);
		if (status)
			return status;
	}
	request.paths = argv + optind;
	request.path_count = argc - optind;
	request.format = request.format ?: find_format(NULL, request.output);

	const char *misuse = find_misuse(&request);
	if (misuse)
		return command_misuse(&export_command, "%s", misuse);
	return export(&request, &err) < 0 ? command_fail(&err) : 0;
}

const struct command export_command = {
	.name = "export",
	.summary = "write a web page, or a file for pprof, Perfetto or a spreadsheet",
	.help = "Examples:\n"
		"  gpusampd export run.gsp --format html --output run.html\n"
		"  gpusampd export run.gsp --format perfetto --output run.pftrace\n"
		"  gpusampd export run.gsp --format folded --measure device --output -\n"
		"\n"
		"Usage: gpusampd export FILE... --format FORMAT --output FILE [OPTIONS]\n"
		"A FILE is a recording or a PyTorch profiler trace. Several are added together.\n"
		"\n"
		"Options:\n"
		"  --format FORMAT    html, pprof, perfetto, folded or csv (default: by the\n"
		"                     output's suffix: .html, .pprof, .pftrace, .folded or .csv)\n"
		"  -o, --output FILE  where to write it; '-' is the standard output\n"
		"  --measure NAME     what folded stacks hold, and what pprof opens with: blocked\n"
		"                     (the default), device, caused_idle, caused_blocked, cpu,\n"
		"                     off_cpu, host, cuda_call, waits or launches\n"
		"  --by WHAT          csv rows: line (the default), function, operator or kernel\n"
		"  --full-stacks      pprof: go on below your lines, into the libraries\n"
		"  --user-code PATH   count this folder or package as your own code\n"
		"  --library PATH     charge this folder or package to the lines that call it\n",
	.run = run_export,
};
