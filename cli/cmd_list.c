// SPDX-License-Identifier: Apache-2.0
/* gpusampd list: the Python processes that use CUDA. It only reads, and stops none of them. */
#include <errno.h>
#include <getopt.h>
#include <yajl/yajl_gen.h>

#include "cli/command.h"
#include "daemon/base/text.h"
#include "daemon/python/interpreter.h"
#include "daemon/target/cuda.h"
#include "daemon/target/identity.h"
#include "daemon/target/tasks.h"

extern const struct command list_command;

struct listing {
	VEC(struct identity) jobs;
	size_t closed; /* processes that we may not look into */
};

/* Where memory may not be read, as under Yama, only the names of its files are left to go by. */
static bool is_python(const struct target *target, const struct maps *maps)
{
	struct python_interpreter python;
	int rc = python_interpreter_find(target_pid(target), &python, NULL);

	if (rc == -EPERM)
		return maps_find_image(maps, "python") || maps_find_image(maps, "libpython");
	return rc == 0 || rc == -ENOTSUP;
}

static void consider(struct listing *listing, pid_t pid)
{
	AUTO(target_free) struct target *target = NULL;
	AUTO(maps_free) struct maps *maps = NULL;
	int rc = target_open(pid, &target, NULL) ?: maps_read(target, &maps, NULL);

	if (rc == -EACCES || rc == -EPERM)
		listing->closed++;
	if (!rc && cuda_use_read(target, maps).initialised && is_python(target, maps))
		identity_read(target, vec_at(&listing->jobs, listing->jobs.count));
}

static void print_text(const struct listing *listing)
{
	int user_width = strlen("USER");
	vec_foreach(job, &listing->jobs)
		user_width = MAX(user_width, (int)strlen(job->user));

	printf("%7s  %-*s  %4s  PROGRAM\n", "PID", user_width, "USER", "RANK");
	vec_foreach(job, &listing->jobs) {
		char rank[16] = "-";
		if (job->rank >= 0)
			snprintf(rank, sizeof(rank), "%d", job->rank);
		text_printf(stdout, "%7d  %-*s  %4s  %s", job->pid, user_width, job->user, rank,
			    job->program);
		putchar('\n');
	}
}

static void put_string(yajl_gen json, const char *text)
{
	AUTO_FREE char *valid = text_to_utf8(text, strlen(text), CATALOG_STRING_LIMIT);

	yajl_gen_string(json, (const unsigned char *)valid, strlen(valid));
}

static void put_text(yajl_gen json, const char *key, const char *text)
{
	if (!text[0])
		return;
	put_string(json, key);
	put_string(json, text);
}

static void put_number(yajl_gen json, const char *key, long long number)
{
	if (number < 0)
		return;
	put_string(json, key);
	yajl_gen_integer(json, number);
}

static void print_json(const struct listing *listing)
{
	yajl_gen json = yajl_gen_alloc(NULL);
	yajl_gen_config(json, yajl_gen_beautify, 1);

	yajl_gen_map_open(json);
	put_number(json, "schema", 1);
	put_string(json, "processes");
	yajl_gen_array_open(json);
	vec_foreach(job, &listing->jobs) {
		yajl_gen_map_open(json);
		put_number(json, "pid", job->pid);
		put_text(json, "user", job->user);
		put_number(json, "rank", job->rank);
		put_text(json, "program", job->program);
		put_text(json, "job", job->job);
		put_text(json, "container", job->container);
		yajl_gen_map_close(json);
	}
	yajl_gen_array_close(json);
	yajl_gen_map_close(json);

	const unsigned char *text;
	size_t size;
	yajl_gen_get_buf(json, &text, &size);
	fwrite(text, 1, size, stdout);
	yajl_gen_free(json);
}

static void list(bool json)
{
	struct listing listing = {0};
	struct pids pids = {0};

	pids_read_all(&pids);
	vec_foreach(pid, &pids)
		consider(&listing, *pid);

	if (json)
		print_json(&listing);
	else if (listing.jobs.count)
		print_text(&listing);
	else
		fputs("gpusampd: found no Python process that uses CUDA\n", stderr);
	if (listing.closed && !json && geteuid() != 0)
		fputs("hint: other users' jobs show only with sudo\n", stderr);
	vec_free(&listing.jobs);
	vec_free(&pids);
}

static int run(int argc, char **argv)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {0}};
	bool json = false;

	for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
		if (option == 'h')
			return command_help(&list_command);
		if (option != 'j')
			return command_bad_option(&list_command, option, argv);
		json = true;
	}
	if (optind < argc)
		return command_misuse(&list_command, "list takes no argument, but got '%s'",
				      argv[optind]);
	list(json);
	return 0;
}

const struct command list_command = {
	.name = "list",
	.summary = "show the Python processes that use CUDA",
	.help = "Examples:\n"
		"  gpusampd list          your own jobs\n"
		"  sudo gpusampd list     everybody's\n"
		"\n"
		"Usage: gpusampd list [--json]\n"
		"\n"
		"Shows the PID, user, rank and program of each Python process that has started CUDA.\n"
		"Launchers, data-loading workers and jobs that have only imported torch are left out.\n"
		"\n"
		"  --json   print JSON, which also has the Slurm job and the container\n",
	.run = run,
};
