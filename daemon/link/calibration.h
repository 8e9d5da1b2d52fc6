/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Converts CUPTI's clock to ours, from readings of both. CUPTI's may drift, step either way, or be
 * replaced by one with another unit, and records come seconds after their time. A zeroed one is
 * ready. Pure, and safe on any input.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* About a minute and a half of readings. */
#define CALIBRATION_READINGS 2048

struct reading {
	int64_t time_ns;
	uint64_t ticks;
	double ns_per_tick; /* from this reading on */
};

struct calibration {
	struct reading readings[CALIBRATION_READINGS];
	uint64_t count;
	double last_slope; /* between the last two readings */
};

void calibration_add(struct calibration *calibration, int64_t time_ns, uint64_t ticks);

/* Returns 0 for a time that is near no reading. */
int64_t calibration_convert(const struct calibration *calibration, uint64_t ticks);
