// SPDX-License-Identifier: Apache-2.0
/* gpusampd diff: says what a change to a job gained. */
#include "cli/command.h"
#include "cli/load.h"
#include "cli/show.h"
#include "cli/views/diff.h"
#include "cli/views/json.h"
#include "daemon/report/report.h"

#define DEFAULT_TOP 5

extern const struct command diff_command;

static int load_report(char *path, struct catalog *catalog, const struct origin_rules *rules,
		       Gpusampd__Report **ret_report, struct error *err)
{
	AUTO(tally_free) struct tally *tally = tally_new();
	int rc = load_tally(&path, 1, catalog, rules, tally, err);

	if (rc < 0)
		return rc;
	*ret_report = report_new(catalog, tally, &(struct report_options){.rules = rules});
	return 0;
}

static int compare_files(char *const paths[2], const struct show_options *show)
{
	AUTO(catalog_free) struct catalog *old_catalog = catalog_new();
	AUTO(catalog_free) struct catalog *new_catalog = catalog_new();
	AUTO(report_free) Gpusampd__Report *before = NULL;
	AUTO(report_free) Gpusampd__Report *after = NULL;
	struct error err = {0};

	if (load_report(paths[0], old_catalog, &show->rules, &before, &err) < 0 ||
	    load_report(paths[1], new_catalog, &show->rules, &after, &err) < 0)
		return command_fail(&err);

	AUTO(diff_free)
	Gpusampd__Diff *diff = diff_new(&(struct version){before, old_catalog},
					&(struct version){after, new_catalog});
	if (show->json)
		json_print(stdout, &diff->base);
	else
		diff_print(stdout, diff, paths, show->top ?: DEFAULT_TOP);
	return 0;
}

static int run_diff(int argc, char **argv)
{
	static const struct option long_options[] = {
		{"json", no_argument, NULL, SHOW_OPTION_JSON},
		{"top", required_argument, NULL, SHOW_OPTION_TOP},
		{"user-code", required_argument, NULL, SHOW_OPTION_USER_CODE},
		{"library", required_argument, NULL, SHOW_OPTION_LIBRARY},
		{"help", no_argument, NULL, 'h'},
		{0}};
	__attribute__((cleanup(show_options_free))) struct show_options show = {0};
	int status = show_parse_options(&show, &diff_command, long_options, argc, argv);

	if (status >= 0)
		return status;
	if (argc - optind != 2)
		return command_misuse(
			&diff_command,
			"diff needs two files: one from before a change, and one from after");
	if (!strcmp(argv[optind], "-") && !strcmp(argv[optind + 1], "-"))
		return command_misuse(&diff_command, "only one file can be the standard input");
	return compare_files(argv + optind, &show);
}

const struct command diff_command = {
	.name = "diff",
	.summary = "compare two recordings: was time saved, or did a wait only move?",
	.help = "Examples:\n"
		"  gpusampd diff before.gsp after.gsp\n"
		"  gpusampd diff old.json.gz new.json.gz --json | jq .outcome\n"
		"\n"
		"Usage: gpusampd diff BEFORE AFTER [OPTIONS]\n"
		"Compares the mean step of two recordings or traces, or their totals if one has no\n"
		"steps. Lines are matched by their text and function, so an edit may shift them.\n"
		"\n"
		"Options:\n"
		"  --json             print the comparison as JSON\n"
		"  --top N            rows in each table (default: 5)\n"
		"  --user-code PATH   count this folder or package as your own code\n"
		"  --library PATH     charge this folder or package to the lines that call it\n",
	.run = run_diff,
};
