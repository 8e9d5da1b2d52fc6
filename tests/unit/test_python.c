/* SPDX-License-Identifier: Apache-2.0 */
/* Real interpreters are in tests/e2e/test_python.py. These are the inputs that none would give. */
#include <criterion/criterion.h>

#include "daemon/python/lines.h"
#include "daemon/python/remote.h"
#include "daemon/python/stacks.h"
#include "daemon/python/versions.h"

/* From 3.11: two bytes on the first line, then four on the line after it. */
static const uint8_t two_lines[] = {0xd0, 0, 1, 0xd9, 0, 1};

static struct python_layout layout_of(unsigned int minor)
{
	struct python_layout layout;

	cr_assert(python_layout_get(minor, false, &layout));
	return layout;
}

static void define(struct python_stacks *stacks, uint64_t address, uint32_t tag, const char *name,
		   int32_t first_line)
{
	python_stacks_define(stacks, &(struct python_code){.address = address,
							   .tag = tag,
							   .first_line = first_line,
							   .name = {name, strlen(name), 1},
							   .file = {"a.py", 4, 1},
							   .lines = two_lines,
							   .lines_bytes = sizeof(two_lines)});
}

static const struct frame *top(struct catalog *catalog, struct python_stacks *stacks,
			       struct python_frame frame)
{
	return catalog_top(catalog, python_stacks_resolve(stacks, &frame, 1, false));
}

Test(python, a_line_table_ends_where_its_instructions_do)
{
	cr_assert_eq(python_line(12, two_lines, sizeof(two_lines), 7, 0), 7);
	cr_assert_eq(python_line(12, two_lines, sizeof(two_lines), 7, 4), 8);
	cr_assert_eq(python_line(12, two_lines, sizeof(two_lines), 7, 6), 0);
}

Test(python, random_line_tables_give_a_line_or_none)
{
	unsigned int seed = 1;

	for (int n = 0; n < 20000; n++) {
		size_t size_bytes = 1 + rand_r(&seed) % 24;
		AUTO_FREE uint8_t *table = xcalloc(size_bytes, 1);

		for (size_t at = 0; at < size_bytes; at++)
			table[at] = rand_r(&seed);
		cr_assert_leq(python_line(9 + n % 3, table, size_bytes,
					  n % 2 ? INT32_MAX : INT32_MIN, rand_r(&seed) % 64),
			      INT32_MAX);
	}
}

Test(python, only_known_versions_have_a_layout_and_each_fits_a_view)
{
	struct python_layout layout;

	for (unsigned int minor = 0; minor < 30; minor++) {
		for (int threaded = 0; threaded < 2; threaded++) {
			bool known = python_layout_get(minor, threaded, &layout);

			cr_assert_eq(known, minor >= (threaded ? 13 : 9) && minor <= 15);
			cr_assert(!known ||
				  MAX(layout.code_bytes, layout.frame_bytes) < PYTHON_VIEW_BYTES);
		}
	}
}

Test(python, absurd_offsets_from_a_process_change_nothing)
{
	struct python_layout layout = layout_of(13), before = layout;
	struct python_description description;

	memset(&description, 0x7f, sizeof(description));
	cr_assert_not(python_layout_correct(&layout, &description));
	cr_assert_arr_eq(&layout, &before, sizeof(layout));
}

Test(python, text_of_each_width_becomes_utf8)
{
	const uint16_t two[] = {0x5927, 0xd800, 0};
	const uint32_t four[] = {0x1f600, 0x110000};
	AUTO_FREE char *latin = python_text_to_utf8((struct python_text){"a\xe9", 2, 1});
	AUTO_FREE char *wide = python_text_to_utf8((struct python_text){two, sizeof(two), 2});
	AUTO_FREE char *widest = python_text_to_utf8((struct python_text){four, sizeof(four), 4});
	AUTO_FREE char *invalid = python_text_to_utf8((struct python_text){four, sizeof(four), 0});

	cr_assert_str_eq(latin, "aé");
	cr_assert_str_eq(wide, "大\ufffd\ufffd");
	cr_assert_str_eq(widest, "😀\ufffd");
	cr_assert_str_empty(invalid);
}

Test(python, code_at_one_address_goes_by_its_tag)
{
	struct python_layout layout = layout_of(12);
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(python_stacks_free)
	struct python_stacks *stacks = python_stacks_new(catalog, &layout, 0);

	define(stacks, 0x1000, 1, "old", 10);
	define(stacks, 0x1000, 2, "new", 20);
	cr_assert_eq(top(catalog, stacks, (struct python_frame){0x1000, 1, 2})->line, 11);
	cr_assert_eq(top(catalog, stacks, (struct python_frame){0x1000, 2, 0})->line, 20);
	cr_assert_eq(python_stacks_take_failures(stacks), 0);
	for (int n = 0; n < 2; n++)
		cr_assert_eq(top(catalog, stacks, (struct python_frame){0x1000, 3, 0})->file, 0);
	cr_assert_eq(python_stacks_take_failures(stacks), 2);
}

Test(python, a_full_cache_keeps_the_code_in_use)
{
	struct python_layout layout = layout_of(12);
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(python_stacks_free)
	struct python_stacks *stacks = python_stacks_new(catalog, &layout, 0);

	define(stacks, 0x1000, 0, "used", 10);
	define(stacks, 0x2000, 0, "idle", 20);
	for (uint32_t n = 1; n < 50000; n++) {
		define(stacks, 0x3000, n, "generated", 30);
		if (n % 1000 == 0)
			cr_assert_eq(
				top(catalog, stacks, (struct python_frame){0x1000, 0, 0})->line,
				10);
	}
	cr_assert_eq(top(catalog, stacks, (struct python_frame){0x2000, 0, 0})->file, 0);
}

Test(python, a_walk_ends_at_a_cycle_and_at_a_wild_pointer)
{
	struct python_layout layout = layout_of(13);
	AUTO(python_reader_free) struct python_reader *reader = python_reader_new(getpid());
	uint64_t state[64] = {0}, frame[32] = {0}, code[32] = {0};
	struct python_frame frames[8];
	enum python_walk_end end;

	state[layout.thread_frame / 8] = (uintptr_t)frame;
	frame[layout.frame_code / 8] = (uintptr_t)code;
	frame[layout.frame_previous / 8] = (uintptr_t)frame;
	cr_assert_eq(python_walk(&layout, reader, (uintptr_t)state, frames, 8, &end), 8);
	cr_assert_eq(end, PYTHON_WALK_CUT);

	((uint8_t *)frame)[layout.frame_owner] = layout.first_shim_owner;
	python_reader_forget(reader);
	cr_assert_eq(python_walk(&layout, reader, (uintptr_t)state, frames, 8, &end), 0);
	cr_assert_eq(end, PYTHON_WALK_CUT);

	((uint8_t *)frame)[layout.frame_owner] = 0;
	frame[layout.frame_previous / 8] = UINT64_C(1) << 62;
	python_reader_forget(reader);
	cr_assert_eq(python_walk(&layout, reader, (uintptr_t)state, frames, 8, &end), 1);
	cr_assert_eq(end, PYTHON_WALK_FAILED);
}
