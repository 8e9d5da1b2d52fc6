// SPDX-License-Identifier: Apache-2.0
#include <criterion/criterion.h>

#include "cli/trace/json_reader.h"

#define REFUSED INT64_MIN

static int64_t nanoseconds(const char *microseconds)
{
	int64_t value = REFUSED;

	json_scaled_number(microseconds, strlen(microseconds), 3, &value);
	return value;
}

Test(json_reader, numbers_keep_digits_that_a_double_would_lose)
{
	cr_assert_eq(nanoseconds("1694039968955744.001"), 1694039968955744001);
	cr_assert_eq(nanoseconds("1.694039968955744001E+15"), 1694039968955744001);
	cr_assert_eq(nanoseconds("999999999999999.999"), 999999999999999999);
	cr_assert_eq(nanoseconds("12"), 12000);
	cr_assert_eq(nanoseconds("-7"), -7000);
	cr_assert_eq(nanoseconds("0.5"), 500);
	cr_assert_eq(nanoseconds("25e-3"), 25);
}

Test(json_reader, numbers_are_rounded_to_the_nearest)
{
	cr_assert_eq(nanoseconds("16.845999999"), 16846);
	cr_assert_eq(nanoseconds("0.0004"), 0);
	cr_assert_eq(nanoseconds("9e-900"), 0);
}

Test(json_reader, other_text_and_huge_numbers_are_refused)
{
	static const char *const texts[] = {
		"",	 "-",	 "stream 7",	     "7x", "1e",   "1e+",
		"1e999", "5e15", "5000000000000000", ".5", "1.2.3"};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		cr_assert_eq(nanoseconds(texts[i]), REFUSED, "%s", texts[i]);
}

Test(json_reader, the_first_character_is_found_in_every_encoding)
{
	cr_assert_eq(json_first_character((const void *)"\xef\xbb\xbf\r\n[", 6), '[');
	cr_assert_eq(json_first_character((const void *)"\xff\xfe \0{\0", 6), '{');
	cr_assert_eq(json_first_character((const void *)"\0 \0{", 4), '{');
	cr_assert_eq(json_first_character((const void *)" \n", 2), 0);
}
