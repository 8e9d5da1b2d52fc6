// SPDX-License-Identifier: Apache-2.0
/* gpusampd report: explains recordings and PyTorch profiler traces. */
#include "cli/command.h"
#include "cli/load.h"
#include "cli/service/past.h"
#include "cli/show.h"
#include "cli/views/checks.h"
#include "daemon/report/report.h"

enum {
	OPTION_FAIL_IF = 256
};

extern const struct command report_command;

static int run_report(int argc, char **argv)
{
	static const struct option long_options[] = {
		SHOW_LONG_OPTIONS,
		PAST_LONG_OPTIONS,
		{"fail-if", required_argument, NULL, OPTION_FAIL_IF},
		{"help", no_argument, NULL, 'h'},
		{0}};
	__attribute__((cleanup(show_options_free))) struct show_options show = {0};
	__attribute__((cleanup(checks_free))) struct checks checks = {0};
	struct past_options past = {0};
	struct error err = {0};

	for (int option; (option = getopt_long(argc, argv, ":h", long_options, NULL)) != -1;) {
		if (option == 'h')
			return command_help(&report_command);

		int rc = option == OPTION_FAIL_IF ? checks_add(&checks, optarg, &err) ?: 1
						  : show_take_option(&show, option, optarg, &err);
		rc = rc ?: past_take_option(&past, option, optarg, &err);
		if (rc < 0)
			return command_misuse(&report_command, "%s", err.message);
		if (rc == 0)
			return command_bad_option(&report_command, option, argv);
	}
	if (optind < argc && past.wanted)
		return command_misuse(
			&report_command,
			"report takes files or the options for the service's history, not both");
	if (optind == argc && !past.wanted)
		return command_misuse(
			&report_command,
			"report needs a recording, a PyTorch profiler trace or --since");

	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(tally_free) struct tally *tally = tally_new();
	int rc = past.wanted ? past_load(&past, catalog, tally, &err)
			     : load_tally(argv + optind, argc - optind, catalog, &show.rules, tally,
					  &err);
	if (rc < 0)
		return command_fail(&err);

	show_report(stdout, catalog, tally, &show);
	if (!checks.list.count)
		return 0;

	struct report_options wanted = {.rules = &show.rules};
	AUTO(report_free) Gpusampd__Report *report = report_new(catalog, tally, &wanted);
	fflush(stdout);
	return checks_judge(&checks, report);
}

const struct command report_command = {
	.name = "report",
	.summary = "explain a recording or a PyTorch profiler trace",
	.help = "Examples:\n"
		"  gpusampd report run.gsp                 the verdict, the findings and the lines\n"
		"  gpusampd report trace.json.gz --json    the same for a torch.profiler trace, as JSON\n"
		"  gpusampd report run.gsp --by kernel     where the GPU's time goes\n"
		"  gpusampd report run.gsp --fail-if 'waits_per_step>2'     catch a new sync in CI\n"
		"  gpusampd report --since 2h --job 81723  a job that the service recorded\n"
		"\n"
		"Usage: gpusampd report FILE... [OPTIONS]\n"
		"Several files are added together. '-' is the standard input.\n"
		"\n"
		"Options:\n" SHOW_HELP CHECK_HELP PAST_HELP,
	.run = run_report,
};
