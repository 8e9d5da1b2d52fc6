// SPDX-License-Identifier: Apache-2.0
#include "cli/export/measure.h"

#include <stddef.h>
#include <string.h>

#include "proto/messages.h"

#define FIELD(field) offsetof(Gpusampd__Line, field), offsetof(Gpusampd__Line, has_##field)

const struct measure measures[MEASURES] = {
	{"blocked", true, FIELD(blocked_ns)},
	{"device", true, FIELD(device_ns)},
	{"caused_idle", true, FIELD(caused_idle_ns)},
	{"caused_blocked", true, FIELD(caused_blocked_ns)},
	{"cpu", true, FIELD(cpu_ns)},
	{"off_cpu", true, FIELD(off_cpu_ns)},
	{"host", true, FIELD(host_ns)},
	{"cuda_call", true, FIELD(cuda_call_ns)},
	{"waits", false, FIELD(waits)},
	{"launches", false, FIELD(launches)},
};

const struct measure *measure_find(const char *name)
{
	for (const struct measure *measure = measures; measure < measures + MEASURES; measure++) {
		size_t at = 0;

		while (name[at] && (name[at] == '-' ? '_' : name[at]) == measure->name[at])
			at++;
		if (!name[at] && !measure->name[at])
			return measure;
	}
	return NULL;
}

bool measure_is_known(const struct measure *measure, const Gpusampd__Report *report)
{
	rows_foreach(row, report, lines)
		if (*(const protobuf_c_boolean *)((const char *)row + measure->presence_offset))
			return true;
	return false;
}

const struct measure *measure_default(const Gpusampd__Report *report)
{
	return measure_find(report->has_blocked_ns ? "blocked" : "cpu");
}

int64_t measure_total(const struct measure *measure, const Gpusampd__Report *report)
{
	int64_t total = 0;

	rows_foreach(row, report, lines)
		total += measure_value(measure, row);
	return total;
}
