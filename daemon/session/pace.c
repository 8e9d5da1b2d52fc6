// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/pace.h"

#define RHYTHM_LIMIT 4096
#define TIMES 32
#define LEAST_INTERVALS 4
/* Less, and the stack comes in bursts, whose pace is not the job's. */
#define LEAST_FILL 0.6

/* The time of every @stride-th call. The stride doubles, so that the times span all the calls. */
struct rhythm {
	uint32_t function, stack;
	uint32_t count;
	uint64_t calls, stride;
	int64_t times_ns[TIMES];
};

static struct rhythm *find_rhythm(const struct pace *pace, uint32_t function, uint32_t stack)
{
	uint64_t number = map_get(&pace->numbers, map_key(function, stack));

	return number ? &pace->rhythms.items[number - 1] : NULL;
}

static void add_time(struct rhythm *rhythm, int64_t time_ns)
{
	if (rhythm->calls++ & (rhythm->stride - 1))
		return;
	if (rhythm->count == TIMES) {
		for (size_t i = 0; i < TIMES / 2; i++)
			rhythm->times_ns[i] = rhythm->times_ns[2 * i];
		rhythm->count = TIMES / 2;
		rhythm->stride *= 2;
	}
	rhythm->times_ns[rhythm->count++] = time_ns;
}

void pace_observe(struct pace *pace, const struct event *call)
{
	if (call->flags & FLAG_CLIPPED)
		return;

	struct rhythm *rhythm = find_rhythm(pace, call->name, call->stack);

	pace->calls++;
	++*map_at(&pace->functions, call->name);
	if (!rhythm && pace->rhythms.count < RHYTHM_LIMIT) {
		vec_push(&pace->rhythms, (struct rhythm){call->name, call->stack, .stride = 1});
		*map_at(&pace->numbers, map_key(call->name, call->stack)) = pace->rhythms.count;
		rhythm = vec_last(&pace->rhythms);
	}
	if (rhythm)
		add_time(rhythm, call->start_ns);
}

void pace_clear(struct pace *pace)
{
	map_clear(&pace->numbers);
	map_clear(&pace->functions);
	pace->rhythms.count = pace->calls = 0;
}

void pace_free(struct pace *pace)
{
	map_free(&pace->numbers);
	map_free(&pace->functions);
	vec_free(&pace->rhythms);
	pace->calls = 0;
}

/* A median, so that a checkpoint or a stall on one side does not pass for a cost. */
static double interval_of(const struct rhythm *rhythm, int64_t span_ns)
{
	double gaps_ns[TIMES];

	if (!rhythm || rhythm->count <= LEAST_INTERVALS)
		return 0;

	size_t gaps = rhythm->count - 1;

	for (size_t i = 0; i < gaps; i++)
		gaps_ns[i] = rhythm->times_ns[i + 1] - rhythm->times_ns[i];

	double usual_ns = pace_median(gaps_ns, gaps);

	return usual_ns * gaps >= LEAST_FILL * span_ns ? usual_ns / rhythm->stride : 0;
}

double pace_interval(const struct pace *pace, const struct beat *beat, int64_t span_ns)
{
	return interval_of(find_rhythm(pace, beat->function, beat->stack), span_ns);
}

bool pace_find_beat(const struct pace *pace, int64_t span_ns, struct beat *ret_beat)
{
	uint64_t fewest = UINT64_MAX;

	vec_foreach(rhythm, &pace->rhythms) {
		/* Among a function's stacks, the rarest is the likeliest to come once a step. */
		uint64_t calls = map_get(&pace->functions, rhythm->function) + rhythm->calls;
		double interval_ns = calls < fewest ? interval_of(rhythm, span_ns) : 0;

		if (interval_ns > 0) {
			*ret_beat = (struct beat){rhythm->function, rhythm->stack, interval_ns};
			fewest = calls;
		}
	}
	return fewest != UINT64_MAX;
}

static int compare_values(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

double pace_median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_values);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
