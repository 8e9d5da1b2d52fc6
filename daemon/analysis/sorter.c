// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/sorter.h"

bool event_comes_before(const struct event *a, const struct event *b)
{
	if (a->start_ns != b->start_ns)
		return a->start_ns < b->start_ns;

	/* A window opens before, and closes after, whatever else happens at that moment. */
	int a_turn = a->kind == EVENT_COVERAGE ? (a->type == LEVEL_NONE ? 2 : -2)
					       : a->kind == EVENT_CALL;
	int b_turn = b->kind == EVENT_COVERAGE ? (b->type == LEVEL_NONE ? 2 : -2)
					       : b->kind == EVENT_CALL;
	if (a_turn != b_turn)
		return a_turn < b_turn;
	if (a->end_ns != b->end_ns)
		return a->end_ns < b->end_ns;
	if (a->correlation != b->correlation)
		return a->correlation < b->correlation;
	return memcmp(a, b, offsetof(struct event, cuda_event)) < 0;
}

static bool key_comes_before(const struct sort_key *a, const struct sort_key *b)
{
	return a->start_ns == b->start_ns ? event_comes_before(a->event, b->event)
					  : a->start_ns < b->start_ns;
}

static void merge(const struct sort_key *left, const struct sort_key *middle,
		  const struct sort_key *end, struct sort_key *to)
{
	const struct sort_key *right = middle;

	while (left < middle && right < end) {
		bool takes_right = key_comes_before(right, left);

		*to++ = *(takes_right ? right : left);
		right += takes_right;
		left += !takes_right;
	}
	to = mempcpy(to, left, (middle - left) * sizeof(*to));
	memcpy(to, right, (end - right) * sizeof(*to));
}

static void merge_pairs(struct sorter *sorter, const struct sort_key *from, struct sort_key *to)
{
	size_t *ends = sorter->run_ends.items, count = sorter->run_ends.count, start = 0;

	for (size_t run = 0; run < count; run += 2) {
		size_t end = ends[MIN(run + 1, count - 1)];

		merge(from + start, from + ends[run], from + end, to + start);
		start = ends[run / 2] = end;
	}
	sorter->run_ends.count = (count + 1) / 2;
}

void sorter_sort(struct sorter *sorter, struct event *events, size_t count)
{
	if (count < 2)
		return;

	vec_reserve(&sorter->keys, 2 * count);
	struct sort_key *keys = sorter->keys.items, *spare = keys + count;

	sorter->run_ends.count = 0;
	for (size_t i = 0; i < count; i++) {
		keys[i] = (struct sort_key){events[i].start_ns, &events[i]};
		if (i && key_comes_before(&keys[i], &keys[i - 1]))
			vec_push(&sorter->run_ends, i);
	}
	if (!sorter->run_ends.count)
		return;

	vec_push(&sorter->run_ends, count);
	while (sorter->run_ends.count > 1) {
		struct sort_key *merged = spare;

		merge_pairs(sorter, keys, merged);
		spare = keys;
		keys = merged;
	}

	vec_reserve(&sorter->sorted, count);
	for (size_t i = 0; i < count; i++)
		sorter->sorted.items[i] = *keys[i].event;
	memcpy(events, sorter->sorted.items, count * sizeof(*events));
}

void sorter_free(struct sorter *sorter)
{
	vec_free(&sorter->keys);
	vec_free(&sorter->run_ends);
	vec_free(&sorter->sorted);
}
