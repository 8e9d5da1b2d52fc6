// SPDX-License-Identifier: Apache-2.0
/* gpusampd annotate: shows the recorded source with each line's figures beside it. */
#include "cli/command.h"
#include "cli/load.h"
#include "cli/show.h"
#include "cli/views/annotate.h"
#include "cli/views/json.h"
#include "daemon/report/report.h"

#define FILES_SUGGESTED 5

extern const struct command annotate_command;

static int fail_for_no_file(const Gpusampd__Report *report, const struct catalog *catalog,
			    const char *path, const char *wanted)
{
	AUTO(annotation_free) Gpusampd__Annotation *all = annotation_new(report, catalog, NULL);
	AUTO_FREE char *names = xstrdup("");
	struct error err = {0};

	if (!all->n_files) {
		error_say(&err, 0, "%s holds no Python lines", path);
		error_hint(&err, 0, "%s'gpusampd report' shows what it does hold",
			   strcmp(report->level, "trace") ? "" : "profile with with_stack=True; ");
		return command_fail(&err);
	}
	for (size_t i = 0; i < MIN(all->n_files, FILES_SUGGESTED); i++) {
		AUTO_FREE char *name = report_place_name(all->files[i]->file, 0, NULL);
		AUTO_FREE char *earlier = names;

		names = xasprintf("%s%s%s", earlier, i ? ", " : "", name);
	}
	error_say(&err, 0, "%s holds no source file named %s", path, wanted);
	error_hint(&err, 0, "the most time is in %s", names);
	return command_fail(&err);
}

static int annotate(char *path, const char *wanted, const struct show_options *show)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(tally_free) struct tally *tally = tally_new();
	struct error err = {0};

	if (load_tally(&path, 1, catalog, &show->rules, tally, &err) < 0)
		return command_fail(&err);

	struct report_options options = {.rules = &show->rules};
	AUTO(report_free) Gpusampd__Report *report = report_new(catalog, tally, &options);
	AUTO(annotation_free)
	Gpusampd__Annotation *result = annotation_new(report, catalog, wanted);

	if (!result->n_files)
		return fail_for_no_file(report, catalog, path, wanted);
	if (show->json)
		json_print(stdout, &result->base);
	else
		annotation_print(stdout, result, report, wanted);

	if (wanted && origin_of(&show->rules, result->files[0]->file) != ORIGIN_USER) {
		error_say(&err, 0,
			  "%s is a library's, so its time usually goes to your lines that call it",
			  wanted);
		error_hint(&err, 0, "--user-code with its folder or package keeps the time there");
		fflush(stdout);
		error_print(&err);
	}
	return 0;
}

static int run_annotate(int argc, char **argv)
{
	static const struct option long_options[] = {
		{"json", no_argument, NULL, SHOW_OPTION_JSON},
		{"user-code", required_argument, NULL, SHOW_OPTION_USER_CODE},
		{"library", required_argument, NULL, SHOW_OPTION_LIBRARY},
		{"help", no_argument, NULL, 'h'},
		{0}};
	__attribute__((cleanup(show_options_free))) struct show_options show = {0};
	int status = show_parse_options(&show, &annotate_command, long_options, argc, argv);

	if (status >= 0)
		return status;
	if (optind == argc || argc - optind > 2)
		return command_misuse(
			&annotate_command,
			"annotate needs a recording, and at most one source file's name");
	return annotate(argv[optind], argv[optind + 1], &show);
}

const struct command annotate_command = {
	.name = "annotate",
	.summary = "show the source, with each line's times beside it",
	.help = "Examples:\n"
		"  gpusampd annotate run.gsp              the functions that took time\n"
		"  gpusampd annotate run.gsp train.py     all of one file\n"
		"\n"
		"Usage: gpusampd annotate FILE [SOURCE] [OPTIONS]\n"
		"The source comes from the recording, so it is as it was then. SOURCE is a file's\n"
		"name, or the end of its path.\n"
		"\n"
		"Options:\n"
		"  --json             print the files and their lines as JSON\n"
		"  --user-code PATH   count this folder or package as your own code\n"
		"  --library PATH     charge this folder or package to the lines that call it\n",
	.run = run_annotate,
};
