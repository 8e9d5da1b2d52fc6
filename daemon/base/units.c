// SPDX-License-Identifier: Apache-2.0
#include "daemon/base/units.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/macros.h"

static struct label scaled(double value, const char *const *names, size_t name_count)
{
	struct label label;
	size_t unit = 0;

	for (; fabs(value) >= 999.5 && unit + 1 < name_count; unit++)
		value /= 1000;

	int decimals = unit == 0 || fabs(value) >= 99.95 ? 0 : fabs(value) >= 9.995 ? 1 : 2;
	snprintf(label.text, sizeof(label.text), "%.*f %s", decimals, value, names[unit]);
	return label;
}

struct label units_time(int64_t ns)
{
	static const char *const names[] = {"ns", "us", "ms", "s"};

	return ns ? scaled(ns, names, ARRAY_SIZE(names)) : (struct label){"0"};
}

struct label units_size(int64_t bytes)
{
	static const char *const names[] = {"bytes", "kB", "MB", "GB", "TB"};

	return bytes == 1 ? (struct label){"1 byte"} : scaled(bytes, names, ARRAY_SIZE(names));
}

struct label units_share(double part, double whole)
{
	double percent = whole > 0 ? 100 * part / whole : 0;
	struct label label = {"<0.1%"};

	if (percent <= 0 || percent >= 0.05)
		snprintf(label.text, sizeof(label.text), "%.*f%%",
			 percent != 0 && fabs(percent) < 9.95, percent);
	return label;
}

struct label units_rough_share(double part, double whole)
{
	struct label label = {"under 0.1%"};

	if (whole > 0 && part >= whole / 2000)
		snprintf(label.text, sizeof(label.text), "about %.20s",
			 units_share(part, whole).text);
	return label;
}

int units_parse_time(const char *text, int64_t *ret_ns)
{
	static const struct {
		const char *name;
		double ns;
	} units[] = {{"", 1e9},	  {"ns", 1},	 {"us", 1e3},	{"ms", 1e6},   {"s", 1e9},
		     {"m", 6e10}, {"min", 6e10}, {"h", 3.6e12}, {"d", 8.64e13}};
	size_t digits = strspn(text, "0123456789.");
	char *end = NULL;
	double value = strtod(text, &end);

	if (digits == 0 || end != text + digits)
		return -EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (strcmp(end, units[i].name) == 0 && value * units[i].ns < 4e18) {
			*ret_ns = llround(value * units[i].ns);
			return 0;
		}
	}
	return -EINVAL;
}
