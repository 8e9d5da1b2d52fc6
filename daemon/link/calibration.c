/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/calibration.h"

#include <math.h>

#include "daemon/base/clock.h"
#include "daemon/base/macros.h"

/* Two slopes this close are one clock running on. NTP slews by at most half of it. */
#define SLOPE_TOLERANCE 1e-3
/* A reading this soon after the last would add more noise than knowledge. */
#define SHORTEST_INTERVAL_NS (MILLISECOND / 2)
#define NEAR_NS ((double)SECOND)
#define FARTHEST_NS (600.0 * SECOND)

static size_t index_of(const struct calibration *calibration, uint64_t age)
{
	return (calibration->count - 1 - age) % CALIBRATION_READINGS;
}

static bool agree(double slope, double other)
{
	return slope > 0 && slope < 1e6 && fabs(slope - other) < SLOPE_TOLERANCE * other;
}

/* A slope that fits neither the known rate nor the slope before it is a step. */
static double rate_up_to(struct calibration *calibration, int64_t time_ns, uint64_t ticks)
{
	struct reading *last = &calibration->readings[index_of(calibration, 0)];
	double slope = ticks > last->ticks
			       ? (double)(time_ns - last->time_ns) / (double)(ticks - last->ticks)
			       : 0;

	if (agree(slope, last->ns_per_tick)) {
		last->ns_per_tick = slope;
	} else if (agree(slope, calibration->last_slope)) {
		calibration->readings[index_of(calibration, 1)].ns_per_tick =
			calibration->last_slope;
		last->ns_per_tick = slope;
	}
	calibration->last_slope = slope;
	return last->ns_per_tick;
}

void calibration_add(struct calibration *calibration, int64_t time_ns, uint64_t ticks)
{
	struct reading reading = {time_ns, ticks, 1};

	if (time_ns <= 0 || time_ns > INT64_MAX / 2)
		return;
	if (calibration->count) {
		if (time_ns - calibration->readings[index_of(calibration, 0)].time_ns <
		    SHORTEST_INTERVAL_NS)
			return;
		reading.ns_per_tick = rate_up_to(calibration, time_ns, ticks);
	}
	calibration->readings[calibration->count++ % CALIBRATION_READINGS] = reading;
}

int64_t calibration_convert(const struct calibration *calibration, uint64_t ticks)
{
	const struct reading *nearest = NULL;
	double nearest_ns = FARTHEST_NS;

	/* The newest first: after a step back, a time that occurred twice is the later one. */
	for (uint64_t age = 0; age < MIN(calibration->count, CALIBRATION_READINGS); age++) {
		const struct reading *reading = &calibration->readings[index_of(calibration, age)];
		double after_ns = (double)(int64_t)(ticks - reading->ticks) * reading->ns_per_tick;
		bool follows = after_ns >= 0 && after_ns < NEAR_NS;

		if (follows || fabs(after_ns) < fabs(nearest_ns)) {
			nearest = reading;
			nearest_ns = after_ns;
		}
		if (follows)
			break;
	}
	return nearest ? MAX(nearest->time_ns + (int64_t)nearest_ns, 0) : 0;
}
