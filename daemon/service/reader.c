// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/reader.h"

#include "daemon/service/access.h"
#include "daemon/stream/encoder.h"

struct feed {
	const struct job *job;
	struct encoder *encoder;
	bool open; /* its header has been sent */
	int64_t lost, lost_until_ns;
};

bool readers_have_room(struct node *node, uid_t uid)
{
	int64_t own = 0, ordinary = 0, limit = node->config->max_readers;

	vec_foreach(reader, &node->readers) {
		own += (*reader)->uid == uid;
		ordinary += !access_allows((*reader)->uid, 0);
	}
	/* No user can crowd out the others, nor all of them the operator. */
	if ((int64_t)node->readers.count < limit &&
	    (access_allows(uid, 0) ||
	     (own < MAX(limit / 4, 1) && ordinary < MAX(limit * 3 / 4, 1))))
		return true;
	node->readers_refused++;
	return false;
}

static bool is_behind(struct reader *reader)
{
	return (int64_t)reader->backlog_bytes(reader) > reader->node->config->reader_buffer_bytes;
}

/* NULL if the job is not for this reader. */
static struct feed *feed_of(struct reader *reader, const struct job *job)
{
	if (!job->process || !access_allows(reader->uid, job->owner) ||
	    (reader->only_pid && reader->only_pid != job->identity.pid))
		return NULL;
	vec_foreach(feed, &reader->feeds)
		if (feed->job == job)
			return feed;

	struct encoder *encoder = encoder_new(job->catalog, &reader->outlet, job->id, true);
	vec_push(&reader->feeds, (struct feed){.job = job, .encoder = encoder});
	return vec_last(&reader->feeds);
}

/* A summary of no length, with only a loss in it. */
static void tell_loss(struct encoder *encoder, uint32_t process, int64_t count, int64_t at_ns)
{
	Gpusampd__Summary summary = GPUSAMPD__SUMMARY__INIT;
	Gpusampd__Loss loss = GPUSAMPD__LOSS__INIT, *row = &loss;

	if (!count)
		return;
	loss.process = process;
	loss.type = GPUSAMPD__LOSS_TYPE__LOSS_READER;
	loss.count = count;
	summary.start_ns = summary.end_ns = at_ns;
	summary.losses = &row;
	summary.n_losses = 1;
	encoder_summary(encoder, &summary);
}

/*
 * Channel 0 belongs to no job. It comes first, so that even the stream of an idle node says what it
 * is, and again to tell of the jobs that a reader missed altogether.
 */
static void speak_for_node(struct reader *reader)
{
	AUTO(catalog_free) struct catalog *nothing = catalog_new();
	AUTO(encoder_free) struct encoder *encoder = encoder_new(nothing, &reader->outlet, 0, true);

	tell_loss(encoder, 0, reader->unseen, clock_ns(CLOCK_REALTIME));
	reader->unseen = 0;
	encoder_end(encoder);
}

void reader_join(struct reader *reader, struct node *node)
{
	reader->node = node;
	vec_push(&node->readers, reader);
	speak_for_node(reader);
	vec_foreach(job, &node->jobs) {
		struct feed *feed = is_behind(reader) ? NULL : feed_of(reader, *job);

		if (feed) {
			encoder_flush(feed->encoder);
			feed->open = true;
		}
	}
}

void reader_leave(struct reader *reader)
{
	struct node *node = reader->node;

	vec_foreach(feed, &reader->feeds)
		encoder_free(feed->encoder);
	vec_free(&reader->feeds);
	vec_foreach(other, &node->readers) {
		if (*other == reader) {
			*other = node->readers.items[--node->readers.count];
			break;
		}
	}
}

static void deliver(struct reader *reader, struct feed *feed, const Gpusampd__Summary *summary)
{
	if (is_behind(reader)) {
		feed->lost++;
		feed->lost_until_ns = summary->end_ns;
		reader->node->summaries_lost++;
		return;
	}
	if (reader->unseen)
		speak_for_node(reader);
	tell_loss(feed->encoder, feed->job->process, feed->lost, feed->lost_until_ns);
	feed->lost = 0;
	encoder_summary(feed->encoder, summary);
	encoder_flush(feed->encoder);
	feed->open = true;
}

void readers_publish(struct node *node, const struct job *job, const Gpusampd__Summary *summary)
{
	vec_foreach(reader, &node->readers) {
		struct feed *feed = feed_of(*reader, job);

		if (feed)
			deliver(*reader, feed, summary);
	}
}

void readers_end_job(struct node *node, const struct job *job)
{
	vec_foreach(entry, &node->readers) {
		struct reader *reader = *entry;
		struct feed *feed = feed_of(reader, job);

		if (!feed)
			continue;
		if (feed->open) {
			tell_loss(feed->encoder, job->process, feed->lost, feed->lost_until_ns);
			encoder_end(feed->encoder);
		} else {
			reader->unseen += feed->lost;
		}
		encoder_free(feed->encoder);
		*feed = reader->feeds.items[--reader->feeds.count];
	}
}

void readers_keep_alive(struct node *node)
{
	vec_foreach(entry, &node->readers) {
		struct reader *reader = *entry;

		if (reader->backlog_bytes(reader))
			continue;
		if (reader->unseen)
			speak_for_node(reader);
		reader->outlet.write(&reader->outlet, "", 1);
		reader->outlet.flush(&reader->outlet);
	}
}
