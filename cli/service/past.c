// SPDX-License-Identifier: Apache-2.0
#include "cli/service/past.h"

#include <errno.h>
#include <inttypes.h>

#include "cli/input.h"
#include "cli/service/request.h"
#include "daemon/base/clock.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"
#include "daemon/service/archive.h"
#include "daemon/service/config.h"
#include "daemon/stream/decoder.h"

#define FILE_LIMIT_BYTES (1 << 30)
#define LISTED_JOBS 20

struct loader {
	struct decoder_client client;
	const struct past_options *options;
	int64_t until_ns;
	struct catalog *catalog;
	struct tally *tally;   /* of the kind of window that was asked for */
	struct tally *other;   /* and of the other kind */
	uint32_t file_process; /* a file holds one */
};

static int parse_date(const char *text, int64_t *ret_ns)
{
	static const char *const formats[] = {"%F %T", "%FT%T", "%F %R", "%FT%R", "%F", "%FT%T%z"};

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		struct tm date = {.tm_isdst = -1};
		const char *end = strptime(text, formats[i], &date);
		long offset_s = date.tm_gmtoff;

		if (!end || *end)
			continue;
		time_t seconds = strchr(formats[i], 'z') ? timegm(&date) - offset_s : mktime(&date);
		*ret_ns = MIN(seconds, INT64_MAX / SECOND - 1) * SECOND;
		return 0;
	}
	return -EINVAL;
}

static int take_time(const char *name, const char *value, int64_t *ret_ns, struct error *err)
{
	if (units_parse_time(value, ret_ns) == 0)
		*ret_ns = clock_ns(CLOCK_REALTIME) - *ret_ns;
	else if (parse_date(value, ret_ns) < 0)
		return error_say(err, -EINVAL,
				 "%s takes a time ago such as 2h, or a date such as "
				 "'2026-03-01 22:00', not '%s'",
				 name, value);
	*ret_ns = MAX(*ret_ns, 1);
	return 1;
}

int past_take_option(struct past_options *options, int option, const char *value, struct error *err)
{
	options->wanted |= option >= PAST_OPTION_SINCE && option <= PAST_OPTION_STATE_DIR;
	switch (option) {
	case PAST_OPTION_SINCE:
		return take_time("--since", value, &options->since_ns, err);
	case PAST_OPTION_UNTIL:
		return take_time("--until", value, &options->until_ns, err);
	case PAST_OPTION_JOB:
		options->choice.job = value;
		return 1;
	case PAST_OPTION_USER:
		options->choice.user = value;
		return 1;
	case PAST_OPTION_FULL_WINDOWS:
		options->full_windows = true;
		return 1;
	case PAST_OPTION_STATE_DIR:
		options->state_dir = value;
		return 1;
	default:
		return 0;
	}
}

static struct sink *begin_channel(UNUSED struct decoder_client *client,
				  UNUSED const Gpusampd__Header *header)
{
	return NULL;
}

/* A file that is still being written, or whose service was killed, is not whole: no matter. */
static void end_channel(UNUSED struct decoder_client *client, UNUSED struct sink *sink,
			UNUSED bool whole)
{
}

/* Each of a process's files defines it anew. */
static uint32_t find_process(struct decoder_client *client, const struct process *process)
{
	struct loader *loader = CONTAINER_OF(client, struct loader, client);
	struct catalog *catalog = loader->catalog;
	uint32_t id = catalog->processes.count - 1;

	while (id && memcmp(&catalog->processes.items[id], process, sizeof(*process)) != 0)
		id--;
	return loader->file_process = id ?: catalog_process(catalog, *process);
}

static void take_summary(struct decoder_client *client, const Gpusampd__Summary *summary)
{
	struct loader *loader = CONTAINER_OF(client, struct loader, client);
	const struct past_options *options = loader->options;
	bool asked_for = summary_is_full(summary) == options->full_windows;

	if (summary->end_ns > options->since_ns && summary->start_ns < loader->until_ns &&
	    choice_takes(&options->choice, loader->catalog, loader->file_process))
		tally_add(asked_for ? loader->tally : loader->other, summary);
}

/* One damaged file must not keep the others from being read. */
static void load_file(struct loader *loader, struct input *input)
{
	AUTO(decoder_free) struct decoder *decoder = decoder_new(loader->catalog, &loader->client);
	const unsigned char *bytes = NULL;
	struct error cause = {0}, warning = {0};
	ssize_t size_bytes;

	loader->file_process = 0;
	while ((size_bytes = input_next(input, &bytes, &cause)) > 0)
		if (decoder_feed(decoder, bytes, size_bytes, &cause) < 0)
			break;
	if (!size_bytes)
		return;
	error_say(&warning, 0, "the rest of %s is left out: %s", input_name(input), cause.message);
	error_print(&warning);
}

static int load_folder(struct loader *loader, const char *state_dir, struct error *err)
{
	AUTO_FREE char *folder = archive_folder(state_dir);
	__attribute__((cleanup(archive_free))) struct archive archive = {0};
	int rc = archive_list(&archive, folder, loader->options->since_ns, loader->until_ns);

	if (rc < 0)
		return error_hint(err, error_set(err, rc, "cannot read %s", folder),
				  "give the service's state folder, and use sudo");
	vec_foreach(file, &archive.files) {
		AUTO(input_free) struct input *input = NULL;

		rc = input_open(file->path, &input, err);
		if (rc == 0)
			load_file(loader, input);
		else if (rc != -ENOENT)
			return rc;
	}
	return 0;
}

static int read_exactly(int fd, char *bytes, size_t size_bytes, struct error *err)
{
	for (ssize_t got; size_bytes; bytes += got, size_bytes -= got) {
		got = TEMP_FAILURE_RETRY(read(fd, bytes, size_bytes));
		if (got <= 0)
			return request_explain_loss(err);
	}
	return 0;
}

static int load_from_service(struct loader *loader, struct error *err)
{
	AUTO_FREE char *request = xasprintf("history %" PRId64 " %" PRId64,
					    loader->options->since_ns, loader->until_ns);
	AUTO_CLOSE int fd = request_send(request, err);

	if (fd < 0)
		return fd;
	for (;;) {
		char line[32];
		int rc = request_read_line(fd, line, sizeof(line), err);
		size_t size_bytes = strtoull(line, NULL, 10);

		if (rc < 0 || !size_bytes)
			return rc;
		if (size_bytes > FILE_LIMIT_BYTES)
			return error_say(err, -EFBIG, "a file of the history is over 1 GiB");

		AUTO_FREE char *bytes = xrealloc(NULL, size_bytes, 1);
		rc = read_exactly(fd, bytes, size_bytes, err);
		if (rc < 0)
			return rc;

		AUTO(input_free)
		struct input *input = input_from_memory("a file of the history", bytes, size_bytes);
		load_file(loader, input);
	}
}

static int load(struct loader *loader, struct error *err)
{
	if (loader->options->state_dir)
		return load_folder(loader, loader->options->state_dir, err);

	int rc = load_from_service(loader, err);
	if (rc == -ECONNREFUSED && !strcmp(request_socket_path(), CONFIG_DEFAULT_SOCKET) &&
	    access(CONFIG_DEFAULT_STATE_DIR, R_OK) == 0)
		return load_folder(loader, CONFIG_DEFAULT_STATE_DIR, err);
	return rc;
}

/* The ranks of one Slurm job belong together. Anything else may be unrelated. */
static void list_jobs(const struct catalog *catalog, const struct tally *tally)
{
	AUTO_FREE char *text = xstrdup("");
	struct map seen = {0};

	rows_foreach(row, &tally->sum, processes) {
		const struct process *process = &catalog->processes.items[row->process];
		uint64_t key = map_key(process->job, process->job ? 0 : row->process);
		char pid[16];

		if ((*map_at(&seen, key))++ || map_count(&seen) > LISTED_JOBS)
			continue;
		snprintf(pid, sizeof(pid), "%d", process->pid);
		AUTO_FREE char *shorter = text;
		text = xasprintf("%s%s%s (%s of %s)", shorter, shorter[0] ? ", " : "",
				 process->job ? catalog_text(catalog, process->job) : pid,
				 catalog_text(catalog, process->program),
				 catalog_text(catalog, process->user));
	}
	if (map_count(&seen) > 1) {
		text_printf(stderr, "hint: this adds up %zu jobs; --job picks one of %s%s",
			    map_count(&seen), text, map_count(&seen) > LISTED_JOBS ? ", ..." : "");
		fputc('\n', stderr);
	}
	map_free(&seen);
}

int past_load(const struct past_options *options, struct catalog *catalog, struct tally *tally,
	      struct error *err)
{
	AUTO(tally_free) struct tally *other = tally_new();
	struct loader loader = {
		.client = {begin_channel, take_summary, end_channel, find_process},
		.options = options,
		.until_ns = options->until_ns ?: INT64_MAX,
		.catalog = catalog,
		.tally = tally,
		.other = other,
	};
	int rc = load(&loader, err);

	if (rc < 0)
		return rc;
	if (!tally->sum.n_processes && other->sum.n_processes && !options->full_windows) {
		tally_add(tally, &other->sum);
	} else if (!tally->sum.n_processes) {
		error_say(err, 0, "the history has %s for that time and choice of jobs",
			  other->sum.n_processes ? "no full window" : "nothing");
		return error_hint(err, -ENODATA, "%s",
				  other->sum.n_processes
					  ? "the service's setting full_every makes them"
					  : "try a longer --since; other users' jobs need sudo");
	} else if (other->sum.n_processes && !options->full_windows) {
		fputs("hint: --full-windows gives the verdict, the kernels and the blame\n",
		      stderr);
	}
	list_jobs(catalog, tally);
	return 0;
}
