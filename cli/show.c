// SPDX-License-Identifier: Apache-2.0
#include "cli/show.h"

#include <errno.h>
#include <limits.h>

#include "cli/views/json.h"
#include "cli/views/text.h"
#include "daemon/report/report.h"

#define DEFAULT_TOP 8

static int take_grouping(struct show_options *options, const char *value, struct error *err)
{
	static const char *const names[] = {[BY_LINE] = "line",
					    [BY_FUNCTION] = "function",
					    [BY_OPERATOR] = "operator",
					    [BY_KERNEL] = "kernel",
					    [BY_RANK] = "rank"};

	for (size_t by = 0; by < ARRAY_SIZE(names); by++) {
		if (strcmp(value, names[by]) == 0) {
			options->by = by;
			return 1;
		}
	}
	return error_say(err, -EINVAL,
			 "--by takes line, function, operator, kernel or rank, not '%s'", value);
}

static int take_top(struct show_options *options, const char *value, struct error *err)
{
	char *end = NULL;
	long top = strtol(value, &end, 10);

	if (*end || top < 1 || top > INT_MAX)
		return error_say(err, -EINVAL, "--top takes a number from 1 up, not '%s'", value);
	options->top = top;
	return 1;
}

int show_take_option(struct show_options *options, int option, const char *value, struct error *err)
{
	switch (option) {
	case SHOW_OPTION_JSON:
		options->json = true;
		return 1;
	case SHOW_OPTION_TREE:
		options->tree = true;
		return 1;
	case SHOW_OPTION_BY:
		return take_grouping(options, value, err);
	case SHOW_OPTION_TOP:
		return take_top(options, value, err);
	case SHOW_OPTION_USER_CODE:
		vec_push(&options->rules.user_code, value);
		return 1;
	case SHOW_OPTION_LIBRARY:
		vec_push(&options->rules.libraries, value);
		return 1;
	default:
		return 0;
	}
}

int show_parse_options(struct show_options *options, const struct command *command,
		       const struct option *long_options, int argc, char **argv)
{
	for (int option; (option = getopt_long(argc, argv, ":h", long_options, NULL)) != -1;) {
		struct error err = {0};

		if (option == 'h')
			return command_help(command);

		int rc = show_take_option(options, option, optarg, &err);
		if (rc < 0)
			return command_misuse(command, "%s", err.message);
		if (rc == 0)
			return command_bad_option(command, option, argv);
	}
	return -1;
}

void show_options_free(struct show_options *options)
{
	origin_rules_free(&options->rules);
}

void show_report(FILE *out, const struct catalog *catalog, const struct tally *tally,
		 const struct show_options *options)
{
	struct report_options wanted = {.rules = &options->rules, .with_tree = options->tree};
	AUTO(report_free) Gpusampd__Report *report = report_new(catalog, tally, &wanted);

	if (options->json)
		json_print(out, &report->base);
	else
		text_print_report(out, report, options->by, options->top ?: DEFAULT_TOP);
}
