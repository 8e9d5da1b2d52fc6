/* SPDX-License-Identifier: Apache-2.0 */
/* Durations, sizes and shares as people write and read them. */
#pragma once

#include <stdint.h>

/* Returned by value, so that a call can stand in an argument list: units_time(ns).text. */
struct label {
	char text[32];
};

/* Three significant digits: "950 ns", "47.0 ms", "9.31 s". */
struct label units_time(int64_t ns);

/* "4 bytes", "81.0 kB", "4.19 MB". */
struct label units_size(int64_t bytes);

/* "93%", with a decimal below 10% and "<0.1%" for a share that is not quite nothing. */
struct label units_share(double part, double whole);

/* The same for an estimate: "about 12%", or "under 0.1%". */
struct label units_rough_share(double part, double whole);

/* Reads "500ms", "10s", "1.5m", "2h", "7d", or a bare number of seconds. Returns 0 or -EINVAL. */
int units_parse_time(const char *text, int64_t *ret_ns);
