// SPDX-License-Identifier: Apache-2.0
#include "cli/views/diff.h"

#include <math.h>

#include "daemon/report/report.h"

#define JSON_SCHEMA 1
/* With fewer steps than this, their spread says nothing. */
#define LEAST_STEPS 3
/* Steps are kept in buckets about this wide, so a smaller difference is never called real. */
#define RESOLUTION 0.01
/* A wait that moved is named if it is this share of the time. */
#define NOTABLE_MOVE 0.02
#define MOVE_LIMIT 16

#define SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))
#define BLOCKED offsetof(Gpusampd__DiffFigures, blocked_ns)

struct owned_diff {
	Gpusampd__Diff diff; /* first, so that one pointer serves for both */
	VEC(void *) blocks;
	VEC(char *) notes;
};

static void *keep(struct owned_diff *owner, void *block)
{
	vec_push(&owner->blocks, block);
	return block;
}

static void *new_message(struct owned_diff *owner, const ProtobufCMessageDescriptor *type)
{
	void *message = keep(owner, xcalloc(1, type->sizeof_message));

	protobuf_c_message_init(type, message);
	return message;
}

static void add_note(struct owned_diff *owner, char *note)
{
	vec_push(&owner->notes, keep(owner, note));
	owner->diff.notes = owner->notes.items;
	owner->diff.n_notes = owner->notes.count;
}

static bool has_steps(const Gpusampd__Report *report)
{
	return report->steps && report->steps->covered_count > 0;
}

static double hundredths(double value)
{
	return round(100 * value) / 100;
}

static int64_t idle_time_ns(const Gpusampd__Report *report, bool per_step)
{
	int64_t ns = 0;

	if (per_step && report->has_steady_idle_ns)
		return report->steady_idle_ns;
	rows_foreach(device, report, devices)
		ns += device->idle_ns;
	return ns;
}

static double divisor_of(const Gpusampd__Report *report, bool per_step)
{
	return per_step ? report->steps->covered_count : 1;
}

/* Sets a time of @to to that of @from over `divisor`, if it is known. */
#define SCALE(to, from, field)                                                                     \
	((to)->has_##field = (from)->has_##field, (to)->field = llround((from)->field / divisor))

static Gpusampd__BlockedByKind *new_kinds(struct owned_diff *owner,
					  const Gpusampd__BlockedByKind *totals, double divisor)
{
	Gpusampd__BlockedByKind *kinds = new_message(owner, &gpusampd__blocked_by_kind__descriptor);

	SCALE(kinds, totals, sync);
	SCALE(kinds, totals, copy);
	SCALE(kinds, totals, queue_full);
	SCALE(kinds, totals, memory);
	return kinds;
}

static Gpusampd__DiffSide *new_side(struct owned_diff *owner, const Gpusampd__Report *report,
				    bool per_step)
{
	Gpusampd__DiffSide *side = new_message(owner, &gpusampd__diff_side__descriptor);
	double divisor = divisor_of(report, per_step);
	int64_t launches = 0, device_ns = 0;

	side->program = report->n_processes ? report->processes[0]->program : NULL;
	side->level = report->level;
	side->verdict = report->verdict;
	if (report->steps)
		SET(side, steps, report->steps->count);
	SET(side, time_ns, per_step ? report->steps->mean_ns : report->covered_ns);
	if (report->has_blocked_ns) {
		SET(side, waits, per_step ? report->steps->waits_per_step : report->waits);
		SCALE(side, report, blocked_ns);
		side->blocked_by_kind = new_kinds(owner, report->blocked_by_kind, divisor);
	}
	rows_foreach(row, report, lines) {
		launches += row->launches;
		device_ns += row->device_ns;
	}
	if (report->n_devices) {
		SET(side, launches, per_step ? report->steps->launches_per_step : launches);
		SET(side, device_ns, llround(device_ns / divisor));
		SET(side, idle_ns, llround(idle_time_ns(report, per_step) / divisor));
	}
	return side;
}

static Gpusampd__DiffFigures *new_figures(struct owned_diff *owner, const Gpusampd__Line *row,
					  double divisor)
{
	if (!row)
		return NULL;

	Gpusampd__DiffFigures *figures = new_message(owner, &gpusampd__diff_figures__descriptor);
	SET(figures, line, row->line);
	if (row->has_waits)
		SET(figures, waits, hundredths(row->waits / divisor));
	SCALE(figures, row, blocked_ns);
	SCALE(figures, row, device_ns);
	SCALE(figures, row, caused_idle_ns);
	SCALE(figures, row, cuda_call_ns);
	SCALE(figures, row, cpu_ns);
	SCALE(figures, row, host_ns);
	return figures;
}

static int64_t time_at(const Gpusampd__DiffFigures *figures, size_t offset)
{
	return figures ? *(const int64_t *)((const char *)figures + offset) : 0;
}

int64_t diff_change_ns(const Gpusampd__DiffLine *line, size_t offset)
{
	return time_at(line->after, offset) - time_at(line->before, offset);
}

static double change_of(const Gpusampd__DiffLine *line)
{
	static const size_t offsets[] = {BLOCKED,
					 offsetof(Gpusampd__DiffFigures, device_ns),
					 offsetof(Gpusampd__DiffFigures, caused_idle_ns),
					 offsetof(Gpusampd__DiffFigures, cuda_call_ns),
					 offsetof(Gpusampd__DiffFigures, cpu_ns),
					 offsetof(Gpusampd__DiffFigures, host_ns)};
	double most_ns = 0;

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++)
		most_ns = fmax(most_ns, fabs((double)diff_change_ns(line, offsets[i])));
	return most_ns;
}

static int most_changed_first(const void *a, const void *b)
{
	return COMPARE(change_of(*(Gpusampd__DiffLine *const *)b),
		       change_of(*(Gpusampd__DiffLine *const *)a));
}

static bool is_renamed(const Gpusampd__Line *before, const Gpusampd__Line *after)
{
	return strcmp(before->function, after->function) != 0 ||
	       strcmp(basename(before->file), basename(after->file)) != 0;
}

static void add_lines(struct owned_diff *owner, const struct version *before,
		      const struct version *after, bool per_step)
{
	Gpusampd__Diff *diff = &owner->diff;
	struct line_pairs pairs = matching_pair_lines(before, after);

	diff->lines = keep(owner, xcalloc(pairs.list.count + 1, sizeof(*diff->lines)));
	vec_foreach(pair, &pairs.list) {
		Gpusampd__DiffLine *line = new_message(owner, &gpusampd__diff_line__descriptor);
		const Gpusampd__Line *newest = pair->after ?: pair->before;

		line->file = newest->file;
		line->function = newest->function;
		line->source = newest->source ?: pair->before ? pair->before->source : NULL;
		line->before =
			new_figures(owner, pair->before, divisor_of(before->report, per_step));
		line->after = new_figures(owner, pair->after, divisor_of(after->report, per_step));
		if (pair->before && is_renamed(pair->before, newest)) {
			line->before->file = pair->before->file;
			line->before->function = pair->before->function;
		}
		diff->lines[diff->n_lines++] = line;
	}
	qsort(diff->lines, diff->n_lines, sizeof(*diff->lines), most_changed_first);
	vec_free(&pairs.list);
}

static int by_name(const void *a, const void *b)
{
	return strcmp((*(Gpusampd__DiffKernel *const *)a)->name,
		      (*(Gpusampd__DiffKernel *const *)b)->name);
}

static int by_kernel_change(const void *left, const void *right)
{
	const Gpusampd__DiffKernel *a = *(Gpusampd__DiffKernel *const *)left,
				   *b = *(Gpusampd__DiffKernel *const *)right;

	return COMPARE(llabs(b->after_ns - b->before_ns), llabs(a->after_ns - a->before_ns))
		       ?: by_name(left, right);
}

static Gpusampd__DiffKernel *add_kernel(struct owned_diff *owner, char *name)
{
	Gpusampd__DiffKernel *kernel = new_message(owner, &gpusampd__diff_kernel__descriptor);

	kernel->name = name;
	kernel->has_before_ns = kernel->has_after_ns = true;
	return owner->diff.kernels[owner->diff.n_kernels++] = kernel;
}

static void add_kernels(struct owned_diff *owner, const Gpusampd__Report *before,
			const Gpusampd__Report *after, bool per_step)
{
	Gpusampd__Diff *diff = &owner->diff;

	diff->kernels = keep(
		owner, xcalloc(before->n_kernels + after->n_kernels + 1, sizeof(*diff->kernels)));
	rows_foreach(row, before, kernels)
		add_kernel(owner, row->name)->before_ns =
			llround(row->device_ns / divisor_of(before, per_step));
	qsort(diff->kernels, before->n_kernels, sizeof(*diff->kernels), by_name);
	rows_foreach(row, after, kernels) {
		Gpusampd__DiffKernel *key = &(Gpusampd__DiffKernel){.name = row->name};
		Gpusampd__DiffKernel **known = bsearch(&key, diff->kernels, before->n_kernels,
						       sizeof(*diff->kernels), by_name);

		(known ? *known : add_kernel(owner, row->name))->after_ns +=
			llround(row->device_ns / divisor_of(after, per_step));
	}
	qsort(diff->kernels, diff->n_kernels, sizeof(*diff->kernels), by_kernel_change);
}

static Gpusampd__Place *new_place(struct owned_diff *owner, const Gpusampd__DiffLine *line,
				  const Gpusampd__DiffFigures *figures)
{
	Gpusampd__Place *place = new_message(owner, &gpusampd__place__descriptor);

	place->file = figures->file ?: line->file;
	SET(place, line, figures->line);
	place->function = figures->function ?: line->function;
	place->source = line->source;
	return place;
}

/* Sets the largest fall in blocked time against the largest rise, and so on with what is left. */
static void add_moves(struct owned_diff *owner)
{
	Gpusampd__Diff *diff = &owner->diff;
	AUTO_FREE double *left_ns = xcalloc(diff->n_lines + 1, sizeof(*left_ns));

	for (size_t i = 0; i < diff->n_lines; i++)
		left_ns[i] = diff_change_ns(diff->lines[i], BLOCKED);
	diff->moves = keep(owner, xcalloc(MOVE_LIMIT, sizeof(*diff->moves)));
	while (diff->n_moves < MOVE_LIMIT) {
		size_t from = 0, to = 0;

		for (size_t i = 0; i < diff->n_lines; i++) {
			from = left_ns[i] < left_ns[from] ? i : from;
			to = left_ns[i] > left_ns[to] ? i : to;
		}

		double moved_ns = fmin(-left_ns[from], left_ns[to]);
		if (moved_ns <= fmax(0, NOTABLE_MOVE * diff->before->time_ns))
			return;
		left_ns[from] += moved_ns;
		left_ns[to] -= moved_ns;

		Gpusampd__MovedWait *move = new_message(owner, &gpusampd__moved_wait__descriptor);
		move->from = new_place(owner, diff->lines[from], diff->lines[from]->before);
		move->to = new_place(owner, diff->lines[to], diff->lines[to]->after);
		SET(move, blocked_ns, llround(moved_ns));
		diff->moves[diff->n_moves++] = move;
	}
}

/* Half the 95% confidence interval of the mean step, with Student's t to within 3%. */
static double doubt_ns(const Gpusampd__Steps *steps)
{
	double freedom = steps->count - 1;
	double t = 1.96 + 2.4 / freedom + 4.4 / (freedom * freedom);

	return t * steps->standard_deviation_ns / sqrt(steps->count);
}

/*
 * The means must differ by more than chance would make them. With many steps that is next to
 * nothing, while no two runs are quite alike, so they must also differ by more than a usual step
 * does from its fellows. The standard deviation will not do for that: an evaluation in every 50th
 * step would make it so large that removing the evaluation could never count.
 */
static int64_t spread_ns(const Gpusampd__Steps *a, const Gpusampd__Steps *b)
{
	double usual_ns = MAX(a->p75_ns - a->p25_ns, b->p75_ns - b->p25_ns) / 2.0;

	return llround(
		fmax(hypot(doubt_ns(a), doubt_ns(b)), fmax(usual_ns, RESOLUTION * a->mean_ns)));
}

static bool is_same_anchor(const Gpusampd__Place *a, const Gpusampd__Place *b)
{
	if (!a || !b)
		return a == b;
	return a->source && b->source ? !strcmp(a->source, b->source)
				      : !strcmp(a->function, b->function);
}

/* A job's steps are those of its longest loop, which can be validation in one run alone. */
static bool are_different_loops(const Gpusampd__Steps *a, const Gpusampd__Steps *b)
{
	return a->loop_function && b->loop_function &&
	       strcmp(a->loop_function, b->loop_function) != 0 &&
	       !is_same_anchor(a->anchor, b->anchor);
}

static void judge(Gpusampd__Diff *diff, const Gpusampd__Steps *a, const Gpusampd__Steps *b,
		  bool per_step)
{
	diff->outcome = "unknown";
	if (per_step && are_different_loops(a, b)) {
		diff->before->loop_function = a->loop_function;
		diff->after->loop_function = b->loop_function;
		return;
	}

	SET(diff, saved_ns, diff->before->time_ns - diff->after->time_ns);
	if (!per_step || MIN(a->count, b->count) < LEAST_STEPS)
		return;

	SET(diff, spread_ns, spread_ns(a, b));
	diff->outcome = diff->saved_ns > diff->spread_ns    ? "faster"
			: diff->saved_ns < -diff->spread_ns ? "slower"
							    : "within_spread";
}

static void add_side_notes(struct owned_diff *owner, const char *name,
			   const Gpusampd__Report *report, bool per_step)
{
	rows_foreach(cause, report, idle_causes)
		if (per_step && cause->ns > report->covered_ns / 50 &&
		    (!strcmp(cause->name, "start_up") || !strcmp(cause->name, "compilation")))
			add_note(owner,
				 xasprintf("%s includes %s, which the figures of lines spread over "
					   "its steps. Record with --delay to leave it out.",
					   name, report_cause_in_words(cause->name)));
	if (report->lost_records)
		add_note(owner, xasprintf("%s lost %lld records, so its figures may be too low.",
					  name, (long long)report->lost_records));
}

static const char *device_name(const Gpusampd__Report *report)
{
	return report->n_devices ? report->devices[0]->name : NULL;
}

static void add_notes(struct owned_diff *owner, const Gpusampd__Report *a,
		      const Gpusampd__Report *b, bool per_step)
{
	if (strcmp(a->level, b->level) != 0)
		add_note(owner, xasprintf("The levels differ (%s and %s), and so does what they "
					  "count and what they cost the job.",
					  a->level, b->level));
	if (device_name(a) && device_name(b) && strcmp(device_name(a), device_name(b)) != 0)
		add_note(owner,
			 xasprintf("The GPUs differ: %s and %s.", device_name(a), device_name(b)));
	if (a->n_processes != b->n_processes)
		add_note(owner, xasprintf("The number of processes differs: %zu and %zu.",
					  a->n_processes, b->n_processes));
	add_side_notes(owner, "BEFORE", a, per_step);
	add_side_notes(owner, "AFTER", b, per_step);
}

Gpusampd__Diff *diff_new(const struct version *before, const struct version *after)
{
	struct owned_diff *owner = xcalloc(1, sizeof(*owner));
	Gpusampd__Diff *diff = &owner->diff;
	bool per_step = has_steps(before->report) && has_steps(after->report);

	gpusampd__diff__init(diff);
	SET(diff, schema, JSON_SCHEMA);
	diff->per = per_step ? "step" : "recording";
	diff->before = new_side(owner, before->report, per_step);
	diff->after = new_side(owner, after->report, per_step);
	judge(diff, before->report->steps, after->report->steps, per_step);
	add_lines(owner, before, after, per_step);
	if (diff->has_saved_ns && diff->before->has_blocked_ns && diff->after->has_blocked_ns)
		add_moves(owner);
	if (diff->before->has_device_ns && diff->after->has_device_ns)
		add_kernels(owner, before->report, after->report, per_step);
	add_notes(owner, before->report, after->report, per_step);
	return diff;
}

void diff_free(Gpusampd__Diff *diff)
{
	struct owned_diff *owner = (struct owned_diff *)diff;
	if (!owner)
		return;

	vec_foreach(block, &owner->blocks)
		free(*block);
	vec_free(&owner->blocks);
	vec_free(&owner->notes);
	free(owner);
}
