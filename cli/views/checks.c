// SPDX-License-Identifier: Apache-2.0
#include "cli/views/checks.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "cli/command.h"
#include "daemon/base/units.h"
#include "daemon/report/report.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

enum unit {
	UNIT_PERCENT,
	UNIT_TIME,
	UNIT_NUMBER,
};

enum measure {
	GPU_IDLE,
	BLOCKED,
	LOST_RECORDS,
	/* The rest need steps. */
	STEP_TIME,
	STEP_TIME_MEAN,
	STEP_TIME_P95,
	BLOCKED_PER_STEP,
	WAITS_PER_STEP,
	LAUNCHES_PER_STEP,
	MEASURES
};

static const struct {
	const char *name;
	enum unit unit;
} measures[MEASURES] = {
	[GPU_IDLE] = {"gpu_idle", UNIT_PERCENT},
	[BLOCKED] = {"blocked", UNIT_PERCENT},
	[LOST_RECORDS] = {"lost_records", UNIT_NUMBER},
	[STEP_TIME] = {"step_time", UNIT_TIME},
	[STEP_TIME_MEAN] = {"step_time_mean", UNIT_TIME},
	[STEP_TIME_P95] = {"step_time_p95", UNIT_TIME},
	[BLOCKED_PER_STEP] = {"blocked_per_step", UNIT_TIME},
	[WAITS_PER_STEP] = {"waits_per_step", UNIT_NUMBER},
	[LAUNCHES_PER_STEP] = {"launches_per_step", UNIT_NUMBER},
};

/* A bare number is refused for shares and times: 0.2 and 50 could each mean two things. */
static bool parse_limit(const char *text, enum unit unit, double *ret_limit)
{
	const char *suffix = text + strspn(text, "0123456789.");
	char *end = NULL;
	int64_t ns = 0;

	*ret_limit = strtod(text, &end);
	if (end == text || end != suffix)
		return false;
	if (unit == UNIT_PERCENT)
		return !strcmp(suffix, "%") && *ret_limit <= 100;
	if (unit == UNIT_NUMBER)
		return !*suffix;
	if (!*suffix || units_parse_time(text, &ns) < 0)
		return false;
	*ret_limit = ns;
	return true;
}

int checks_add(struct checks *checks, const char *text, struct error *err)
{
	static const char *const wanted[] = {[UNIT_PERCENT] = "a share from 0% to 100%",
					     [UNIT_TIME] = "a time with its unit, such as 50ms",
					     [UNIT_NUMBER] = "a plain number"};
	struct check check = {.text = text};
	const char *name = text + strspn(text, " ");
	size_t length = strspn(name, NAME_CHARACTERS);
	const char *at = name + length + strspn(name + length, " ");

	while (check.measure < MEASURES &&
	       (strlen(measures[check.measure].name) != length ||
		strncmp(name, measures[check.measure].name, length) != 0))
		check.measure++;
	if (check.measure == MEASURES)
		return error_say(err, -EINVAL,
				 "--fail-if '%s' does not begin with a measure, such as gpu_idle, "
				 "blocked, waits_per_step or step_time",
				 text);
	if (*at != '>' && *at != '<')
		return error_say(
			err, -EINVAL,
			"--fail-if '%s' needs >, >=, < or <= and a limit, all in quotes so "
			"that the shell leaves them alone",
			text);

	check.is_above = *at++ == '>';
	check.includes_limit = *at == '=';
	at += check.includes_limit;

	AUTO_FREE char *limit = xstrdup(at + strspn(at, " "));
	for (size_t end = strlen(limit); end && limit[end - 1] == ' ';)
		limit[--end] = '\0';
	if (!parse_limit(limit, measures[check.measure].unit, &check.limit))
		return error_say(err, -EINVAL, "--fail-if '%s': %s is compared with %s", text,
				 measures[check.measure].name,
				 wanted[measures[check.measure].unit]);
	vec_push(&checks->list, check);
	return 0;
}

void checks_free(struct checks *checks)
{
	vec_free(&checks->list);
}

/* Why @report cannot tell @measure, or NULL if it can. */
static const char *obstacle(enum measure measure, const Gpusampd__Report *report)
{
	if (report->covered_ns <= 0)
		return "nothing was recorded";
	if (measure == LOST_RECORDS)
		return NULL;
	if (measure == GPU_IDLE)
		return strcmp(report->verdict, "unknown") ? NULL : report->verdict_reason;
	if (!report->has_blocked_ns)
		return "no CUDA call was recorded";
	if (measure == BLOCKED)
		return report->thread_ns > 0 && (report->waits || report->has_steady_ns)
			       ? NULL
			       : "no thread was seen to use a GPU";
	if (!report->steps)
		return "no steps were found";
	if (measure == LAUNCHES_PER_STEP && !report->steps->has_launches_per_step)
		return "this level does not see launches";
	return NULL;
}

static double value_of(enum measure measure, const Gpusampd__Report *report)
{
	switch (measure) {
	case GPU_IDLE:
		return 100.0 * report->steady_idle_ns / report->steady_ns;
	case BLOCKED:
		return 100.0 * report->blocked_ns / report->thread_ns;
	case STEP_TIME:
		return report->steps->median_ns;
	case STEP_TIME_MEAN:
		return report->steps->mean_ns;
	case STEP_TIME_P95:
		return report->steps->p95_ns;
	case BLOCKED_PER_STEP:
		return report->steps->blocked_ns_per_step;
	case WAITS_PER_STEP:
		return report->steps->waits_per_step;
	case LAUNCHES_PER_STEP:
		return report->steps->launches_per_step;
	default:
		return report->lost_records;
	}
}

/* Returns 1 if it holds, or -ENODATA if @report cannot tell, and says so in @err; otherwise 0. */
static int apply(const struct check *check, const Gpusampd__Report *report, struct error *err)
{
	const char *reason = obstacle(check->measure, report);
	enum unit unit = measures[check->measure].unit;

	if (reason) {
		error_say(err, 0, "cannot check '%s': %s", check->text, reason);
		return error_hint(err, -ENODATA,
				  "record several steps of the job at the level full or no-ebpf; "
				  "this file's is %s",
				  report->level);
	}

	double value = value_of(check->measure, report);
	if (value == check->limit ? !check->includes_limit
				  : (value > check->limit) != check->is_above)
		return 0;

	struct label label = units_time(llround(value));
	if (unit != UNIT_TIME)
		snprintf(label.text, sizeof(label.text), unit == UNIT_PERCENT ? "%.1f%%" : "%.10g",
			 value);
	error_say(err, 0, "'%s' holds: %s is %s", check->text, measures[check->measure].name,
		  label.text);
	return 1;
}

int checks_judge(const struct checks *checks, const Gpusampd__Report *report)
{
	int status = 0;

	vec_foreach(check, &checks->list) {
		struct error err = {0};
		int rc = apply(check, report, &err);

		if (rc != 0)
			error_print(&err);
		if (rc != 0 && status != EXIT_FAILURE)
			status = rc < 0 ? EXIT_FAILURE : EXIT_CHECK_HOLDS;
	}
	return status;
}
