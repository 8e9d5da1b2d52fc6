// SPDX-License-Identifier: Apache-2.0
#include "cli/views/tables.h"

#include "daemon/base/units.h"
#include "daemon/report/report.h"

/* Shares of the time: a row that is worth a line, and a wait that is worth explaining. */
#define VISIBLE 0.005
#define EXPLAINED 0.02
#define DETAIL "                                  "

#define measure_of(row, offset) (*(const int64_t *)((const char *)(row) + (offset)))

struct table {
	const struct page *page;
	const Gpusampd__Report *report;
	Gpusampd__Line *const *rows;
	size_t count, top;
};

char *tables_describe(const char *file, int64_t line, const char *function, const char *source)
{
	AUTO_FREE char *name = report_place_name(file, line, function);

	return xasprintf("%s  %s", name, file && file[0] ? source ?: function ?: "" : "");
}

static int64_t device_time_ns(const Gpusampd__Report *report)
{
	int64_t ns = 0;

	rows_foreach(device, report, devices)
		ns += device->busy_ns + device->idle_ns;
	return ns;
}

static int by_measure(const void *a, const void *b, void *offset)
{
	return COMPARE(measure_of(*(Gpusampd__Line *const *)b, *(size_t *)offset),
		       measure_of(*(Gpusampd__Line *const *)a, *(size_t *)offset));
}

/* Prints the heading and the rows with the most of one measure, if any reaches @least_ns. */
static void
print_table(const struct table *table, const char *heading, size_t offset, int64_t least_ns,
	    void (*print_row)(const struct table *, const Gpusampd__Line *, const char *place))
{
	AUTO_FREE Gpusampd__Line **rows = xcalloc(table->count, sizeof(*rows));
	size_t count = 0;
	int64_t rest_ns = 0;

	for (size_t i = 0; i < table->count; i++)
		if (measure_of(table->rows[i], offset) > 0)
			rows[count++] = table->rows[i];
	qsort_r(rows, count, sizeof(*rows), by_measure, &offset);
	if (!count || measure_of(rows[0], offset) < least_ns)
		return;

	page_heading(table->page, "%s  %s", heading, rows[0]->has_line ? "LINE" : "FUNCTION");
	size_t shown = 0;
	for (; shown < MIN(count, table->top) && measure_of(rows[shown], offset) >= least_ns;
	     shown++) {
		AUTO_FREE char *place = DESCRIBE(rows[shown]);

		print_row(table, rows[shown], place);
	}
	for (size_t i = shown; i < count; i++)
		rest_ns += measure_of(rows[i], offset);
	if (shown < count)
		page_line(table->page,
			  "%8s"
			  "                         in %zu more",
			  units_time(rest_ns).text, count - shown);
}

const char *tables_wait_in_words(const char *wait_reason)
{
	static const char *const words[][2] = {
		{"scalar_read", "reading a value from the GPU"},
		{"data_dependent_shape", "learning a shape that depends on the data"},
		{"print", "printing a tensor"},
		{"download", "copying from the GPU"},
		{"upload", "copying to the GPU"},
		{"synchronize", "synchronising"},
		{"queue_full",
		 "waiting for room in the launch queue, as a host that runs ahead does"},
		{"memory", "allocating or freeing memory"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (strcmp(words[i][0], wait_reason) == 0)
			return words[i][1];
	return "";
}

static void print_reason(const struct table *table, const Gpusampd__Line *row)
{
	const Gpusampd__WaitParts *parts = row->wait_parts;
	const char *reason = tables_wait_in_words(row->wait_reason);
	char copied[96] = "";

	if (parts && parts->transfer_ns > row->blocked_ns / 10)
		snprintf(copied, sizeof(copied), " (%s of it in the copy itself)",
			 units_share(parts->transfer_ns, row->blocked_ns).text);
	page_paragraph(table->page, strlen(DETAIL), "%s%s%s%s%s", row->via ? "via " : "",
		       row->via ?: "", row->via ? ", " : "", reason, copied);
}

static void print_awaited(const struct table *table, const Gpusampd__Line *row)
{
	for (size_t i = 0; i < MIN(row->n_waited_for, 3); i++) {
		const Gpusampd__Awaited *awaited = row->waited_for[i];
		AUTO_FREE char *place = DESCRIBE(awaited);

		if (awaited->blocked_ns < row->blocked_ns / 20)
			break;

		/* A kernel's name can be known where its line is not. */
		bool is_named =
			awaited->n_kernels && awaited->kernels[0]->ns > awaited->blocked_ns / 2;
		const char *unknown =
			is_named ? awaited->kernels[0]->name : "work with no record of its launch";
		page_line(table->page, DETAIL "%9s %4s  %s", i ? "" : "waits for",
			  units_share(awaited->blocked_ns, row->blocked_ns).text,
			  !strcmp(awaited->kind, "line") ? place
			  : !strcmp(awaited->kind, "unknown")
				  ? unknown
				  : "work launched before the recording");
	}
}

static void print_wait(const struct table *table, const Gpusampd__Line *row, const char *place)
{
	page_line(table->page, "%8s %5s %9s %7lld  %s", units_time(row->blocked_ns).text,
		  units_share(row->blocked_ns, row->thread_ns).text,
		  units_time(row->blocked_ns / MAX(row->waits, 1)).text, (long long)row->waits,
		  place);
	if (!row->wait_reason || row->blocked_ns < EXPLAINED * row->thread_ns)
		return;

	print_reason(table, row);
	print_awaited(table, row);
	if (!row->if_removed)
		return;

	const Gpusampd__Place *to = row->if_removed->moves_to;
	AUTO_FREE char *destination =
		to ? report_place_name(to->file, to->line, to->function) : NULL;
	page_paragraph(table->page, strlen(DETAIL), "removing it saves %s%s%s",
		       units_rough_share(row->if_removed->estimated_saving_ns, row->thread_ns).text,
		       to ? ": the wait moves to " : "", destination ?: "");
}

static void print_work(const struct table *table, const Gpusampd__Line *row, const char *place)
{
	page_line(table->page, "%8s %5s %9s %7lld  %s", units_time(row->device_ns).text,
		  units_share(row->device_ns, device_time_ns(table->report)).text,
		  units_time(row->device_ns / MAX(row->launches, 1)).text, (long long)row->launches,
		  place);
}

static void print_idle(const struct table *table, const Gpusampd__Line *row, const char *place)
{
	char cause[64];

	snprintf(cause, sizeof(cause), "%s", row->n_idle_causes ? row->idle_causes[0]->name : "");
	for (char *at = strchr(cause, '_'); at; at = strchr(at, '_'))
		*at = ' ';
	page_line(table->page, "%8s %5s %17.17s  %s", units_time(row->caused_idle_ns).text,
		  units_share(row->caused_idle_ns, device_time_ns(table->report)).text,
		  strcmp(cause, "restart after sync")
			  ? strcmp(cause, "garbage collection") ? cause : "gc"
			  : "after a wait",
		  place);
	if (!strcmp(cause, "cpu operator") && row->n_operators)
		page_line(table->page, DETAIL "most in %s", row->operators[0]->name);
}

static void print_cpu(const struct table *table, const Gpusampd__Line *row, const char *place)
{
	page_line(table->page, "%8s %5s %9s %7lld  %s", units_time(row->cpu_ns).text,
		  units_share(row->cpu_ns, row->thread_ns).text, units_time(row->off_cpu_ns).text,
		  (long long)row->samples, place);
}

static void print_off_cpu(const struct table *table, const Gpusampd__Line *row, const char *place)
{
	page_line(table->page, "%8s %5s %17s  %s", units_time(row->off_cpu_ns).text,
		  units_share(row->off_cpu_ns, row->thread_ns).text,
		  row->n_off_cpu_reasons ? row->off_cpu_reasons[0]->name : "", place);
}

void tables_print_lines(const struct page *page, const Gpusampd__Report *report,
			Gpusampd__Line *const *rows, size_t count, size_t top)
{
	struct table table = {page, report, rows, count, top};
	int64_t least_ns = VISIBLE * report->covered_ns;

	print_table(&table, " BLOCKED        PER WAIT   WAITS",
		    offsetof(Gpusampd__Line, blocked_ns), 0, print_wait);
	print_table(&table, "GPU TIME            EACH  LAUNCH", offsetof(Gpusampd__Line, device_ns),
		    MIN(least_ns, report->n_kernels ? report->kernels[0]->device_ns / 20 : 0),
		    print_work);
	print_table(&table, "GPU IDLE              MAIN CAUSE",
		    offsetof(Gpusampd__Line, caused_idle_ns), 2 * least_ns, print_idle);
	print_table(&table, "CPU, SAMPLED     OFF CPU SAMPLES", offsetof(Gpusampd__Line, cpu_ns),
		    2 * least_ns, print_cpu);
	if (!report->n_devices)
		print_table(&table, " OFF CPU             MAIN REASON",
			    offsetof(Gpusampd__Line, off_cpu_ns), 2 * least_ns, print_off_cpu);
}

static struct label time_if(bool is_known, int64_t ns)
{
	return is_known ? units_time(ns) : (struct label){"-"};
}

static int by_operator_time(const void *a, const void *b)
{
	const Gpusampd__Operator *x = *(Gpusampd__Operator *const *)a,
				 *y = *(Gpusampd__Operator *const *)b;

	return COMPARE(y->device_ns + y->cpu_ns + y->host_ns + y->blocked_ns,
		       x->device_ns + x->cpu_ns + x->host_ns + x->blocked_ns);
}

void tables_print_operators(const struct page *page, const Gpusampd__Report *report, size_t top)
{
	if (!report->n_operators) {
		fputc('\n', page->out);
		page_paragraph(
			page, 0,
			"No operator is known. They come from native stacks, which need eBPF, or from a trace's own events.");
		return;
	}

	AUTO_FREE Gpusampd__Operator **rows = xcalloc(report->n_operators, sizeof(*rows));
	memcpy(rows, report->operators, report->n_operators * sizeof(*rows));
	qsort(rows, report->n_operators, sizeof(*rows), by_operator_time);

	bool is_sampled = rows[0]->has_samples;
	page_heading(page, "GPU TIME  LAUNCHES   BLOCKED  %8s  %s OPERATOR",
		     is_sampled ? "CPU" : "HOST", is_sampled ? "SAMPLES " : "");
	for (size_t i = 0; i < MIN(report->n_operators, top); i++) {
		const Gpusampd__Operator *row = rows[i];
		char samples[32] = "", launches[32] = "-";

		if (is_sampled)
			snprintf(samples, sizeof(samples), "%7lld ", (long long)row->samples);
		if (row->has_launches)
			snprintf(launches, sizeof(launches), "%lld", (long long)row->launches);
		page_line(page, "%8s %9s %9s %9s  %s %s",
			  time_if(row->has_device_ns, row->device_ns).text, launches,
			  time_if(row->has_blocked_ns, row->blocked_ns).text,
			  units_time(row->cpu_ns + row->host_ns).text, samples, row->name);
	}
}

void tables_print_kernels(const struct page *page, const Gpusampd__Report *report, size_t top)
{
	if (!report->n_kernels) {
		fputc('\n', page->out);
		page_paragraph(page, 0, "No kernel was recorded.");
		return;
	}

	page_heading(page, "GPU TIME            EACH  LAUNCH  KERNEL");
	for (size_t i = 0; i < MIN(report->n_kernels, top); i++) {
		const Gpusampd__Kernel *row = report->kernels[i];

		page_line(page, "%8s %5s %9s %7lld  %s", units_time(row->device_ns).text,
			  units_share(row->device_ns, device_time_ns(report)).text,
			  units_time(row->device_ns / MAX(row->launches, 1)).text,
			  (long long)row->launches, row->name);
		if (row->launched_from) {
			AUTO_FREE char *place = DESCRIBE(row->launched_from);

			page_line(page, DETAIL "   most from %s", place);
		}
	}
}

void tables_print_tree(const struct page *page, const Gpusampd__Report *report)
{
	page_heading(page,
		     "    TIME         BLOCKED  GPU TIME  GPU IDLE  LINE, WITH ALL THAT IT CALLS");
	rows_foreach(row, report, tree) {
		int64_t wall_ns = row->blocked_ns + row->cuda_call_ns + row->cpu_ns +
				  row->off_cpu_ns + row->host_ns;
		AUTO_FREE char *place = DESCRIBE(row);

		/* Helper threads that only sleep would come first. */
		if (MAX(MAX(wall_ns - row->off_cpu_ns, row->device_ns), row->caused_idle_ns) <
			    2 * VISIBLE * report->covered_ns &&
		    (!row->is_user_code || wall_ns < 2 * VISIBLE * report->covered_ns))
			continue;
		page_line(page, "%8s %5s %9s %9s %9s  %*s%s", units_time(wall_ns).text,
			  units_share(wall_ns, report->thread_ns).text,
			  time_if(row->has_blocked_ns, row->blocked_ns).text,
			  time_if(row->has_device_ns, row->device_ns).text,
			  time_if(row->has_caused_idle_ns, row->caused_idle_ns).text,
			  2 * (int)MIN(row->depth, 20), "", place);
	}
}
