// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/history.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/clock.h"
#include "daemon/service/access.h"
#include "daemon/service/archive.h"
#include "daemon/service/journal.h"
#include "daemon/stream/encoder.h"

#define HOUR (3600 * SECOND)
/* A job whose summaries would take more than this has them merged over longer times. */
#define HOURLY_BYTES 8000000
#define LONGEST_MERGE_NS (600 * SECOND)
/* Whole files are removed, so each holds at most this part of the caps. */
#define FILES_PER_CAP 16
#define TIDY_PERIOD_NS (60 * SECOND)

/* One job's place in the history. */
struct ledger {
	struct outlet outlet;
	const struct job *job;
	struct tally *pending;
	bool pending_full;
	int64_t earned_ns; /* how long the next merge must be to pay for the last write */

	/* The open file. There is none while @encoder is NULL. */
	struct encoder *encoder;
	char *path;
	int fd;
	int64_t start_ns, size_bytes;
	struct recording_writer *writer; /* only during a write, as it holds megabytes */
};

struct history {
	char *folder;
	VEC(struct ledger *) ledgers;
	int64_t size_bytes, failures;
	int64_t tidied_ns;
	bool failing;
};

int history_open(const struct config *config, struct history **ret_history, struct error *err)
{
	AUTO_FREE char *folder = archive_folder(config->state_dir);

	if (mkdir(folder, 0700) < 0 && errno != EEXIST)
		return error_hint(err, error_set(err, -errno, "cannot make %s", folder),
				  "give --state-dir a folder that this user can write to");

	struct history *history = xcalloc(1, sizeof(*history));
	history->folder = MOVE(folder);
	history_tidy(history, config);
	*ret_history = history;
	return 0;
}

void history_free(struct history *history)
{
	if (!history)
		return;
	vec_free(&history->ledgers);
	free(history->folder);
	free(history);
}

static void write_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	struct outlet *file =
		recording_writer_outlet(CONTAINER_OF(outlet, struct ledger, outlet)->writer);

	file->write(file, bytes, size_bytes);
}

static void end_frame(struct outlet *outlet)
{
	struct outlet *file =
		recording_writer_outlet(CONTAINER_OF(outlet, struct ledger, outlet)->writer);

	file->flush(file);
}

static int open_file(const struct history *history, struct ledger *ledger)
{
	const struct job *job = ledger->job;
	int64_t start_ns = ledger->pending->sum.start_ns;
	AUTO_FREE char *path =
		archive_path(history->folder, job->owner, job->identity.pid, start_ns);

	ledger->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (ledger->fd < 0)
		return -errno;
	ledger->path = MOVE(path);
	ledger->start_ns = start_ns;
	ledger->size_bytes = 0;
	ledger->encoder = encoder_new(job->catalog, &ledger->outlet, 0, true);
	return 0;
}

static void close_file(struct ledger *ledger)
{
	if (!ledger->encoder)
		return;
	if (!ledger->size_bytes)
		unlink(ledger->path);
	close(ledger->fd);
	encoder_free(MOVE(ledger->encoder));
	free(MOVE(ledger->path));
}

static bool has_pending(const struct ledger *ledger)
{
	return ledger->pending->sum.end_ns > ledger->pending->sum.start_ns;
}

static int write_frame(struct history *history, struct ledger *ledger, bool is_last)
{
	ledger->writer = recording_writer_new(ledger->fd);
	if (!ledger->writer)
		return -ENOMEM;
	if (has_pending(ledger))
		encoder_summary(ledger->encoder, &ledger->pending->sum);
	if (is_last)
		encoder_end(ledger->encoder);
	else
		encoder_flush(ledger->encoder);

	int rc = recording_writer_status(ledger->writer);
	int64_t size_bytes = recording_writer_size(ledger->writer);
	recording_writer_free(MOVE(ledger->writer));
	if (rc < 0)
		return ftruncate(ledger->fd, ledger->size_bytes) < 0 ? -errno : rc;

	/* A file's first frame is mostly definitions, which longer merges would not shrink. */
	ledger->earned_ns =
		ledger->size_bytes ? MIN(size_bytes * (HOUR / HOURLY_BYTES), LONGEST_MERGE_NS) : 0;
	ledger->size_bytes += size_bytes;
	history->size_bytes += size_bytes;
	tally_clear(ledger->pending);
	return 0;
}

static void note_result(struct history *history, int rc)
{
	if (rc < 0 && !history->failing)
		journal_say("cannot write to %s: %s; the figures of running jobs are kept until it "
			    "works again",
			    history->folder, strerror(-rc));
	else if (rc == 0 && history->failing)
		journal_say("the history is being written again");
	history->failing = rc < 0;
	history->failures += rc < 0;
}

static void write_pending(struct history *history, struct ledger *ledger, bool is_last)
{
	if (!has_pending(ledger) && !(is_last && ledger->encoder))
		return;

	int rc = ledger->encoder ? 0 : open_file(history, ledger);
	if (rc == 0)
		rc = write_frame(history, ledger, is_last);
	note_result(history, rc);
	/* After a failure the encoder takes definitions for sent that the file does not have. */
	if (rc < 0 || is_last)
		close_file(ledger);
}

static struct ledger **find_ledger(const struct history *history, const struct job *job)
{
	vec_foreach(ledger, &history->ledgers)
		if ((*ledger)->job == job)
			return ledger;
	return NULL;
}

static struct ledger *ledger_of(struct history *history, const struct job *job)
{
	struct ledger **found = find_ledger(history, job);
	if (found)
		return *found;

	struct ledger *ledger = xcalloc(1, sizeof(*ledger));
	ledger->outlet = (struct outlet){write_record, end_frame};
	ledger->job = job;
	ledger->pending = tally_new();
	vec_push(&history->ledgers, ledger);
	return ledger;
}

static bool is_file_full(const struct ledger *ledger, const struct config *config, int64_t now_ns)
{
	return ledger->encoder &&
	       (ledger->size_bytes >= config->history_bytes / FILES_PER_CAP ||
		now_ns - ledger->start_ns >= MIN(config->history_age_ns / FILES_PER_CAP, HOUR));
}

void history_add(struct history *history, const struct config *config, const struct job *job,
		 const Gpusampd__Summary *summary)
{
	if (!config->history_bytes)
		return;

	struct ledger *ledger = ledger_of(history, job);
	const Gpusampd__Summary *sum = &ledger->pending->sum;

	/* Apart, so that a reader can take the full windows by themselves. */
	if (ledger->pending_full != job_in_full_window(job))
		write_pending(history, ledger, false);
	ledger->pending_full = job_in_full_window(job);
	tally_add(ledger->pending, summary);
	if (sum->end_ns - sum->start_ns >= MAX(config->write_every_ns, ledger->earned_ns))
		write_pending(history, ledger, is_file_full(ledger, config, sum->end_ns));
}

void history_end_job(struct history *history, const struct job *job)
{
	struct ledger **entry = find_ledger(history, job);
	if (!entry)
		return;

	struct ledger *ledger = *entry;
	write_pending(history, ledger, true);
	tally_free(ledger->pending);
	free(ledger);
	*entry = history->ledgers.items[--history->ledgers.count];
}

void history_flush(struct history *history, uid_t viewer)
{
	vec_foreach(ledger, &history->ledgers)
		if (access_allows(viewer, (*ledger)->job->owner))
			write_pending(history, *ledger, false);
}

static void remove_file(struct history *history, const struct archive_file *file)
{
	vec_foreach(ledger, &history->ledgers)
		if ((*ledger)->path && !strcmp((*ledger)->path, file->path))
			close_file(*ledger);
	if (unlink(file->path) == 0)
		history->size_bytes -= file->size_bytes;
}

void history_tidy(struct history *history, const struct config *config)
{
	int64_t period_ns = MIN(config->history_age_ns / FILES_PER_CAP, TIDY_PERIOD_NS);
	int64_t oldest_ns = clock_ns(CLOCK_REALTIME) - config->history_age_ns;
	struct archive archive = {0};

	if (history->tidied_ns && monotonic_ns() - history->tidied_ns < period_ns &&
	    history->size_bytes <= config->history_bytes)
		return;
	history->tidied_ns = monotonic_ns();
	history->size_bytes = 0;
	if (archive_list(&archive, history->folder, INT64_MIN, INT64_MAX) == -ENOENT)
		mkdir(history->folder, 0700);
	vec_foreach(file, &archive.files)
		history->size_bytes += file->size_bytes;
	vec_foreach(file, &archive.files)
		if (file->written_ns < oldest_ns || history->size_bytes > config->history_bytes)
			remove_file(history, file);
	archive_free(&archive);
}

const char *history_folder(const struct history *history)
{
	return history->folder;
}

int64_t history_size_bytes(const struct history *history)
{
	return history->size_bytes;
}

int64_t history_failures(const struct history *history)
{
	return history->failures;
}
