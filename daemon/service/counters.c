// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/counters.h"

/* A line's cost is forgotten over about a minute of summaries. */
#define WEIGHT_KEPT 0.98
/* Lines of like cost must not take turns, since each turn is a new series for Prometheus. */
#define USURPER_FACTOR 2
/* Every thread at rest is off the CPU all the time, which tells little. */
#define OFF_CPU_WEIGHT 0.01

static double weight_of(const struct counters *counters, uint32_t frame)
{
	return counters->weights.items[frame];
}

static void weigh(struct counters *counters, const Gpusampd__Summary *summary)
{
	vec_foreach(weight, &counters->weights)
		*weight = *weight > 1 ? *weight * WEIGHT_KEPT : 0;
	vec_reserve(&counters->weights, 1);
	rows_foreach(row, summary, lines)
		*vec_at(&counters->weights, row->line) +=
			(double)(row->blocked_ns + row->caused_blocked_ns + row->caused_idle_ns +
				 row->device_ns + row->cpu_ns) +
			OFF_CPU_WEIGHT * (double)row->off_cpu_ns;
}

static struct line_counters *find_line(struct counters *counters, uint32_t frame)
{
	vec_foreach(line, &counters->lines)
		if (line->frame == frame)
			return line;
	return NULL;
}

/* Gives the costliest line without counters a place, if it deserves one. */
static bool promote(struct counters *counters, const Gpusampd__Summary *summary, size_t top_lines)
{
	struct line_counters *weakest = NULL;
	uint32_t best = 0;

	rows_foreach(row, summary, lines)
		if (row->line && !find_line(counters, row->line) &&
		    (!best || weight_of(counters, row->line) > weight_of(counters, best)))
			best = row->line;
	if (!best)
		return false;
	if (counters->lines.count < top_lines) {
		vec_push(&counters->lines, (struct line_counters){.frame = best});
		return true;
	}

	vec_foreach(line, &counters->lines)
		if (!weakest ||
		    weight_of(counters, line->frame) < weight_of(counters, weakest->frame))
			weakest = line;
	if (!weakest ||
	    weight_of(counters, best) <= USURPER_FACTOR * weight_of(counters, weakest->frame))
		return false;
	*weakest = (struct line_counters){.frame = best};
	return true;
}

static void add_lines(struct counters *counters, const Gpusampd__Summary *summary, size_t top_lines)
{
	weigh(counters, summary);
	counters->lines.count = MIN(counters->lines.count, top_lines);
	for (size_t i = 0; i < top_lines; i++)
		if (!promote(counters, summary, top_lines))
			break;

	rows_foreach(row, summary, lines) {
		struct line_counters *line = find_line(counters, row->line) ?: &counters->other;

		line->waits += row->waits;
		line->blocked_ns += row->blocked_ns;
		line->device_ns += row->device_ns;
		line->caused_blocked_ns += row->caused_blocked_ns;
		line->caused_idle_ns += row->caused_idle_ns;
		line->cpu_ns += row->cpu_ns;
		line->off_cpu_ns += row->off_cpu_ns;
	}
}

static void add_devices(struct counters *counters, const Gpusampd__Summary *summary)
{
	rows_foreach(row, summary, devices) {
		Gpusampd__DeviceTime *device = vec_at(&counters->devices, row->device);

		/* Behind work from before the window, nothing is known of the device. */
		device->covered_ns += MAX(row->covered_ns - row->unrecorded_ns, 0);
		device->busy_ns += row->busy_ns;
		device->communication_ns += row->communication_ns;
		device->unexplained_ns += MAX(row->unexplained_ns - row->unrecorded_ns, 0);
	}
	rows_foreach(row, summary, idles)
		counters->idle_ns[row->cause < ARRAY_SIZE(counters->idle_ns) ? row->cause : 0] +=
			row->idle_ns;
}

void counters_add(struct counters *counters, const Gpusampd__Summary *summary, size_t top_lines)
{
	rows_foreach(row, summary, processes) {
		if (row->covered_ns <= 0 || (int)row->level >= LEVELS)
			continue;
		counters->covered_ns[row->level] += row->covered_ns;
		counters->level = (enum level)row->level;
		counters->reason = row->reason;
	}
	rows_foreach(row, summary, threads)
		counters->blocked_ns += row->blocked_ns;
	rows_foreach(row, summary, steps) {
		counters->steps += row->count;
		counters->step_ns += row->total_ns;
	}
	rows_foreach(row, summary, losses)
		counters->losses[(int)row->type < LOSS_TYPES ? (int)row->type : LOSS_INVALID] +=
			row->count;
	rows_foreach(row, summary, costs)
		counters->cost_ns += row->cost_ns;
	counters->overhead_ns = MAX(counters->overhead_ns, counters->cost_ns);
	add_devices(counters, summary);
	add_lines(counters, summary, top_lines);
}

void counters_free(struct counters *counters)
{
	vec_free(&counters->devices);
	vec_free(&counters->lines);
	vec_free(&counters->weights);
}
