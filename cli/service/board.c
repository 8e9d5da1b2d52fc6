// SPDX-License-Identifier: Apache-2.0
#include "cli/service/board.h"

#include <inttypes.h>

#include "daemon/base/clock.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"
#include "daemon/model/event.h"
#include "daemon/report/report.h"
#include "daemon/stream/decoder.h"

#define RECENT_NS (60 * SECOND)
#define RECENT_LIMIT 8192
/* A job whose uprobes are resting sends nothing for some seconds, so this is generous. */
#define GONE_NS (20 * SECOND)
#define STACK_LIMIT 2000000
#define TEXT_LIMIT_BYTES (128 << 20)
#define COLUMNS "%-8s  %7s  %-10s  %-20s  %-9s  %7s  %8s  %s"

struct arrival {
	uint8_t *bytes;
	size_t size_bytes;
	uint32_t process;
	bool full;
	int64_t at_ns; /* on our own clock, as the node's may differ */
};

struct board {
	struct decoder_client client;
	const struct choice *choice;
	FILE *out;
	struct catalog *catalog;
	struct decoder *decoder;
	VEC(struct arrival) recent;
};

void board_print_heading(FILE *out)
{
	fprintf(out, COLUMNS "\n", "TIME", "PID", "USER", "PROGRAM", "LEVEL", "BLOCKED", "GPU BUSY",
		"MOST BLOCKED LINE");
}

static struct label busy_share(const Gpusampd__Summary *summary)
{
	int64_t busy_ns = 0, known_ns = 0;

	rows_foreach(row, summary, devices) {
		busy_ns += row->busy_ns;
		known_ns += row->covered_ns - row->unrecorded_ns;
	}
	return known_ns > 0 ? units_share(busy_ns, known_ns) : (struct label){"-"};
}

static char *describe_top_line(const Gpusampd__Report *report)
{
	const Gpusampd__Line *top = report->n_lines ? report->lines[0] : NULL;

	if (!top || !top->blocked_ns)
		return xstrdup("-");

	AUTO_FREE char *place = report_place_name(top->file, top->line, top->function);
	return xasprintf("%s  %s", place, top->source ?: "");
}

static void print_row(const struct board *board, const Gpusampd__Summary *summary, uint32_t id)
{
	const struct catalog *catalog = board->catalog;
	const struct process *process = &catalog->processes.items[id];
	AUTO(tally_free) struct tally *tally = tally_new();
	time_t seconds = summary->end_ns / SECOND;
	char time_of_day[16] = "", pid[16];
	struct tm date;

	tally_add(tally, summary);
	AUTO(report_free)
	Gpusampd__Report *report = report_new(catalog, tally, &(struct report_options){0});
	AUTO_FREE char *top = describe_top_line(report);

	if (localtime_r(&seconds, &date))
		strftime(time_of_day, sizeof(time_of_day), "%T", &date);
	snprintf(pid, sizeof(pid), "%d", process->pid);
	text_printf(board->out, COLUMNS, time_of_day, pid, catalog_text(catalog, process->user),
		    catalog_text(catalog, process->program), report->level,
		    report->has_blocked_ns && report->thread_ns
			    ? units_share(report->blocked_ns, report->thread_ns).text
			    : "-",
		    busy_share(summary).text, top);
	fputc('\n', board->out);
}

static void forget_oldest(struct board *board)
{
	free(board->recent.items[0].bytes);
	vec_drop(&board->recent, 1);
}

static void keep(struct board *board, const Gpusampd__Summary *summary, uint32_t process)
{
	struct arrival arrival = {.size_bytes = gpusampd__summary__get_packed_size(summary),
				  .process = process,
				  .full = summary_is_full(summary),
				  .at_ns = monotonic_ns()};

	arrival.bytes = xcalloc(arrival.size_bytes + 1, 1);
	gpusampd__summary__pack(summary, arrival.bytes);
	if (board->recent.count == RECENT_LIMIT)
		forget_oldest(board);
	vec_push(&board->recent, arrival);
}

static void take_summary(struct decoder_client *client, const Gpusampd__Summary *summary)
{
	struct board *board = CONTAINER_OF(client, struct board, client);
	uint32_t process = summary_process(summary);

	rows_foreach(loss, summary, losses)
		if (board->out && (int)loss->type == LOSS_READER)
			fprintf(stderr,
				"gpusampd: %" PRId64 " summaries were lost, as this reader "
				"was too slow\n",
				loss->count);
	if (!choice_takes(board->choice, board->catalog, process))
		return;
	if (!board->out)
		keep(board, summary, process);
	else if (summary->n_processes)
		print_row(board, summary, process);
}

static struct sink *begin_channel(UNUSED struct decoder_client *client,
				  UNUSED const Gpusampd__Header *header)
{
	return NULL;
}

static void end_channel(UNUSED struct decoder_client *client, UNUSED struct sink *sink,
			UNUSED bool whole)
{
}

struct board *board_new(const struct choice *choice, FILE *out)
{
	struct board *board = xcalloc(1, sizeof(*board));

	board->client = (struct decoder_client){
		.begin = begin_channel, .summary = take_summary, .end = end_channel};
	board->choice = choice;
	board->out = out;
	board->catalog = catalog_new();
	board->decoder = decoder_new(board->catalog, &board->client);
	return board;
}

void board_free(struct board *board)
{
	if (!board)
		return;
	decoder_free(board->decoder);
	catalog_free(board->catalog);
	vec_foreach(arrival, &board->recent)
		free(arrival->bytes);
	vec_free(&board->recent);
	free(board);
}

int board_feed(struct board *board, const uint8_t *bytes, size_t size_bytes, struct error *err)
{
	return decoder_feed(board->decoder, bytes, size_bytes, err);
}

const struct catalog *board_catalog(const struct board *board)
{
	return board->catalog;
}

bool board_is_worn(const struct board *board)
{
	return board->catalog->stacks.count > STACK_LIMIT ||
	       board->catalog->text_bytes > TEXT_LIMIT_BYTES;
}

size_t board_add_recent(struct board *board, struct tally *tally)
{
	int64_t now_ns = monotonic_ns();
	struct map running = {0};
	bool all_full = true;

	while (board->recent.count && now_ns - board->recent.items[0].at_ns > RECENT_NS)
		forget_oldest(board);
	vec_foreach(arrival, &board->recent) {
		all_full &= arrival->full;
		if (now_ns - arrival->at_ns < GONE_NS)
			*map_at(&running, arrival->process) = true;
	}
	vec_foreach(arrival, &board->recent) {
		if (arrival->full != all_full || !map_get(&running, arrival->process))
			continue;

		Gpusampd__Summary *summary =
			gpusampd__summary__unpack(NULL, arrival->size_bytes, arrival->bytes);
		if (summary) {
			tally_add(tally, summary);
			gpusampd__summary__free_unpacked(summary, NULL);
		}
	}

	size_t count = map_count(&running);
	map_free(&running);
	return count;
}
