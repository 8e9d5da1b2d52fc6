// SPDX-License-Identifier: Apache-2.0
#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"

Test(text, invalid_bytes_and_surrogates_are_replaced)
{
	AUTO_FREE char *text = text_to_utf8("é\xff\0\xed\xa0\x80z", 8, 100);

	cr_assert_str_eq(text, "é\uFFFD\uFFFD\uFFFD\uFFFD\uFFFDz");
}

Test(text, a_limit_never_splits_a_character)
{
	AUTO_FREE char *text = text_to_utf8("aéé", 5, 4);

	cr_assert_str_eq(text, "aé");
}

Test(text, nothing_that_steers_a_terminal_survives)
{
	char text[] = "a\x1b[2J\tb\n\xc2\x9b"
		      "c\x9b"
		      "é";

	text_make_printable(text);
	cr_assert_str_eq(text, "a?[2J b??c?é");
}

Test(units, times_keep_three_digits)
{
	cr_assert_str_eq(units_time(47000000).text, "47.0 ms");
	cr_assert_str_eq(units_time(999600).text, "1.00 ms");
	cr_assert_str_eq(units_time(3600000000000).text, "3600 s");
}

Test(units, a_small_share_is_not_shown_as_zero)
{
	cr_assert_str_eq(units_share(1, 1e6).text, "<0.1%");
	cr_assert_str_eq(units_share(0, 1e6).text, "0%");
	cr_assert_str_eq(units_share(93, 100).text, "93%");
}

Test(units, durations_are_parsed_or_refused)
{
	int64_t ns = 0;

	cr_assert_eq(units_parse_time("1.5m", &ns), 0);
	cr_assert_eq(ns, 90000000000);
	cr_assert_eq(units_parse_time("-1s", &ns), -EINVAL);
	cr_assert_eq(units_parse_time("1e3", &ns), -EINVAL);
	cr_assert_eq(units_parse_time("10 parsecs", &ns), -EINVAL);
}
