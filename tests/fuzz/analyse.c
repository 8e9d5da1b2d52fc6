/* SPDX-License-Identifier: Apache-2.0 */
/* Where the fuzz targets send their events. */
#include "daemon/report/report.h"
#include "tests/fuzz/fuzz.h"

void make_report(const struct catalog *catalog, const struct tally *tally)
{
	struct report_options all = {.with_tree = true, .with_stacks = true, .with_course = true};

	report_free(report_new(catalog, tally, &all));
}

static void take_event(struct sink *sink, const struct event *event)
{
	struct checked_analysis *checked = CONTAINER_OF(sink, struct checked_analysis, sink);
	const struct catalog *catalog = checked->catalog;
	size_t owners = event_owner_is_thread(event->kind) ? catalog->threads.count
							   : catalog->processes.count;

	assert(event->kind >= EVENT_CALL && event->kind < EVENT_KINDS);
	assert(event->owner < owners && event->device < catalog->devices.count);
	assert(event->stack < catalog->stacks.count && event->name < catalog->strings.count);
	sink_put(analysis_sink(checked->analysis), event);
}

static void take_summary(struct analysis_client *client, const Gpusampd__Summary *summary)
{
	tally_add(CONTAINER_OF(client, struct checked_analysis, client)->tally, summary);
}

struct checked_analysis *checked_analysis_new(struct catalog *catalog)
{
	struct checked_analysis *checked = xcalloc(1, sizeof(*checked));

	checked->sink.put = take_event;
	checked->client.summary = take_summary;
	checked->catalog = catalog;
	checked->analysis = analysis_new(catalog, NULL, &checked->client);
	checked->tally = tally_new();
	return checked;
}

void checked_analysis_end(struct checked_analysis *checked)
{
	analysis_finish(checked->analysis);
	analysis_free(checked->analysis);
	make_report(checked->catalog, checked->tally);
	tally_free(checked->tally);
	free(checked);
}
