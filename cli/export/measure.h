/* SPDX-License-Identifier: Apache-2.0 */
/* The figures of a report's line that add up, under their JSON names less "_ns". */
#pragma once

#include <report.pb-c.h>
#include <stdbool.h>

#define MEASURES 10

struct measure {
	const char *name;
	bool is_time;
	size_t offset, presence_offset;
};

extern const struct measure measures[MEASURES];

/* Takes '-' for '_'. Returns NULL if there is no such measure. */
const struct measure *measure_find(const char *name);

/* Whether the report's level can tell it. */
bool measure_is_known(const struct measure *measure, const Gpusampd__Report *report);

/* Blocked time, or else CPU time. */
const struct measure *measure_default(const Gpusampd__Report *report);

static inline int64_t measure_value(const struct measure *measure, const Gpusampd__Line *row)
{
	return *(const int64_t *)((const char *)row + measure->offset);
}

/* The sum over the report's lines. */
int64_t measure_total(const struct measure *measure, const Gpusampd__Report *report);
