// SPDX-License-Identifier: Apache-2.0
/* Each container goes through random changes beside a plain array that must agree with it. */
#include <criterion/criterion.h>

#include "daemon/analysis/call_index.h"
#include "daemon/analysis/sorter.h"
#include "daemon/analysis/tally.h"
#include "daemon/base/slots.h"

#define KEYS 600
#define ROUNDS 200000

static unsigned int seed = 1;

static uint32_t below(uint32_t limit)
{
	return rand_r(&seed) % limit;
}

Test(map, agrees_with_an_array)
{
	static uint64_t keys[KEYS], values[KEYS];
	struct map map = {0};
	size_t count = 0;

	/* Keys 0 and 1 are special inside. The random ones collide. */
	for (size_t i = 0; i < KEYS; i++)
		keys[i] = i < 3 ? i : map_key(rand_r(&seed), i);
	for (uint64_t round = 1; round < ROUNDS; round++) {
		uint32_t at = below(MIN(KEYS, round / 100 + 1));

		cr_assert_eq(map_get(&map, keys[at]), values[at]);
		count -= values[at] != 0;
		values[at] = below(3) ? round : 0;
		count += values[at] != 0;
		if (values[at])
			*map_at(&map, keys[at]) = round;
		else
			map_remove(&map, keys[at]);
		cr_assert_eq(map_count(&map), count);
	}
	map_clear(&map);
	for (size_t i = 0; i < KEYS; i++)
		cr_assert_eq(*map_at(&map, keys[i]), 0);
	map_free(&map);
}

Test(call_index, agrees_with_an_array_while_ids_wrap_and_repeat)
{
	static uint32_t numbers[ROUNDS + KEYS];
	struct call_index index = {0};
	uint32_t first_id = UINT32_MAX - ROUNDS / 2;

	for (uint32_t round = 0; round < ROUNDS; round++) {
		uint32_t added = round + (below(4) ? KEYS - 1 : below(KEYS));
		uint32_t any = round + below(KEYS);

		call_index_set(&index, first_id + added, numbers[added] = round + 1);
		call_index_remove(&index, first_id + any, UINT32_MAX);
		cr_assert_eq(call_index_get(&index, first_id + any), numbers[any]);

		const uint32_t removed[] = {round, below(8) ? round : any, added};
		for (size_t i = 0; i < ARRAY_SIZE(removed) - (below(8) > 0); i++) {
			call_index_remove(&index, first_id + removed[i], numbers[removed[i]]);
			numbers[removed[i]] = 0;
			cr_assert_eq(call_index_get(&index, first_id + removed[i]), 0);
		}
		cr_assert_leq(index.rising.count + map_count(&index.others), 3 * KEYS);
	}
	call_index_free(&index);
}

Test(slots, never_gives_one_out_twice_and_stays_small)
{
	static bool is_out[2 * KEYS];
	static uint32_t held[KEYS];
	struct slots slots = {0};

	for (uint32_t round = 0; round < ROUNDS; round++) {
		uint32_t *index = &held[below(KEYS)];

		if (*index) {
			slots_give_back(&slots, *index);
			is_out[*index] = false;
		}
		*index = slots_take(&slots);
		cr_assert(*index > 0 && *index < ARRAY_SIZE(is_out));
		cr_assert_not(is_out[*index]);
		is_out[*index] = true;
	}
	cr_assert_eq(slots.count, KEYS);
	slots_free(&slots);
}

static int by_event(const void *a, const void *b)
{
	return event_comes_before(b, a) - event_comes_before(a, b);
}

Test(sorter, agrees_with_qsort_for_any_number_of_runs)
{
	static struct event events[KEYS], expected[KEYS];
	struct sorter sorter = {0};

	for (uint32_t count = 0; count < KEYS; count++) {
		uint32_t run_length = 1 + below(count + 1);

		for (uint32_t i = 0; i < count; i++)
			events[i] =
				(struct event){.start_ns = i % run_length / 2, .stack = below(3)};
		memcpy(expected, events, sizeof(events));
		qsort(expected, count, sizeof(*expected), by_event);
		sorter_sort(&sorter, events, count);
		cr_assert_arr_eq(events, expected, sizeof(events));
	}
	sorter_free(&sorter);
}

Test(tally, rows_stay_apart_and_in_place)
{
	static Gpusampd__KernelTime *rows[KEYS];
	AUTO(tally_free) struct tally *tally = tally_new();

	for (uint32_t round = 0; round < ROUNDS; round++) {
		uint32_t at = below(KEYS);
		Gpusampd__KernelTime *row = tally_row(tally, kernels, at % 3, at / 3 % 10, at / 30);

		cr_assert_eq(row->thread + 3 * row->stack + 30 * row->kernel, at);
		cr_assert_eq(row, rows[at] ?: row);
		rows[at] = row;
		tally_row(tally, stacks, at % 3, at / 3 % 10)->waits++;
	}
	cr_assert_eq(tally->sum.n_kernels, KEYS);
	cr_assert_eq(tally->sum.n_stacks, 30);
}
