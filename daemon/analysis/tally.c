// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/tally.h"

#include "daemon/base/clock.h"
#include "daemon/base/khash.h"

#define MOMENT_LIMIT 1024

static inline khint_t hash_key(struct row_key key)
{
	uint64_t hash = key.table;

	for (size_t i = 0; i < ARRAY_SIZE(key.fields); i++)
		hash = (hash + key.fields[i]) * 0x9e3779b97f4a7c15ULL;
	return hash >> 32;
}

static inline bool same_key(struct row_key a, struct row_key b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

// NOLINTNEXTLINE(clang-analyzer-*)
KHASH_INIT(rows, struct row_key, void *, 1, hash_key, same_key)

#define tables_foreach(table)                                                                      \
	for (const ProtobufCFieldDescriptor *(table) = gpusampd__summary__descriptor.fields;       \
	     (table) <                                                                             \
	     gpusampd__summary__descriptor.fields + gpusampd__summary__descriptor.n_fields;        \
	     (table)++)

static bool is_key(const ProtobufCFieldDescriptor *field)
{
	return field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_ENUM;
}

struct tally *tally_new(void)
{
	struct tally *tally = xcalloc(1, sizeof(*tally));

	gpusampd__summary__init(&tally->sum);
	tally->moment_ns = SECOND;
	tally->rows = kh_init(rows);
	return tally;
}

void tally_clear(struct tally *tally)
{
	tables_foreach(table) {
		if (!message_field_has_rows(table))
			continue;

		ProtobufCMessage **rows = message_rows(&tally->sum, table);
		for (size_t i = 0; i < *message_count(&tally->sum, table); i++)
			free(rows[i]);
		free(rows);
	}
	gpusampd__summary__init(&tally->sum);
	kh_clear(rows, tally->rows);
	vec_free(&tally->moments);
}

void tally_free(struct tally *tally)
{
	if (!tally)
		return;

	tally_clear(tally);
	kh_destroy(rows, tally->rows);
	free(tally);
}

static void *add_row(struct tally *tally, const struct row_key *key)
{
	const ProtobufCFieldDescriptor *table = gpusampd__summary__descriptor.fields;
	while (table->offset != key->table)
		table++;

	const ProtobufCMessageDescriptor *type = table->descriptor;
	ProtobufCMessage *row = xcalloc(1, type->sizeof_message);
	protobuf_c_message_init(type, row);
	for (size_t i = 0; is_key(&type->fields[i]); i++)
		*(uint32_t *)message_value(row, &type->fields[i]) = key->fields[i];

	size_t *count = message_count(&tally->sum, table);
	ProtobufCMessage ***rows = message_value(&tally->sum, table);
	if ((*count & (*count - 1)) == 0)
		*rows = xrealloc(*rows, 2 * *count, sizeof(**rows));
	return (*rows)[(*count)++] = row;
}

void *tally_find(struct tally *tally, const struct row_key *key)
{
	kh_rows_t *rows = tally->rows;
	int is_new = 0;
	khint_t at = kh_put(rows, rows, *key, &is_new);

	if (is_new)
		kh_val(rows, at) = add_row(tally, key);
	return kh_val(rows, at);
}

static void merge_row(struct tally *tally, uint32_t table, const ProtobufCMessage *from)
{
	const ProtobufCMessageDescriptor *type = from->descriptor;
	struct row_key key = {.table = table};
	size_t i = 0;

	for (; is_key(&type->fields[i]); i++)
		key.fields[i] = *(uint32_t *)message_value(from, &type->fields[i]);

	void *to = tally_find(tally, &key);
	for (; i < type->n_fields; i++) {
		int64_t value = *(int64_t *)message_value(from, &type->fields[i]);
		int64_t *total = message_value(to, &type->fields[i]);

		if (type->fields[i].type != PROTOBUF_C_TYPE_SFIXED64)
			*total += value;
		else if (value && (!*total || value > *total))
			*total = value;
	}
}

static void widen_moments(struct tally *tally)
{
	int64_t origin_ns = tally->moments.items[0].start_ns;
	size_t kept = 0;

	tally->moment_ns *= 2;
	vec_foreach(from, &tally->moments) {
		struct moment *to = &tally->moments.items[kept ? kept - 1 : 0];

		from->start_ns -= (from->start_ns - origin_ns) % tally->moment_ns;
		if (!kept || to->start_ns != from->start_ns) {
			tally->moments.items[kept++] = *from;
			continue;
		}
		to->device_covered_ns += from->device_covered_ns;
		to->busy_ns += from->busy_ns;
		to->blocked_ns += from->blocked_ns;
		to->steps += from->steps;
		to->step_ns += from->step_ns;
		to->slowest_step_ns = MAX(to->slowest_step_ns, from->slowest_step_ns);
	}
	tally->moments.count = kept;
}

static struct moment *moment_at(struct tally *tally, int64_t time_ns)
{
	while (tally->moments.count >= MOMENT_LIMIT)
		widen_moments(tally);

	int64_t origin_ns = tally->moments.count ? tally->moments.items[0].start_ns : time_ns;
	int64_t past_ns = (time_ns - origin_ns) % tally->moment_ns;
	int64_t start_ns = time_ns - (past_ns < 0 ? past_ns + tally->moment_ns : past_ns);
	size_t at = tally->moments.count;

	while (at && tally->moments.items[at - 1].start_ns > start_ns)
		at--;
	if (at && tally->moments.items[at - 1].start_ns == start_ns)
		return &tally->moments.items[at - 1];

	vec_push(&tally->moments, (struct moment){0});
	struct moment *moment = &tally->moments.items[at];
	memmove(moment + 1, moment, (tally->moments.count - 1 - at) * sizeof(*moment));
	*moment = (struct moment){.start_ns = start_ns};
	return moment;
}

static void add_moments(struct tally *tally, const Gpusampd__Summary *summary)
{
	struct moment *moment = moment_at(tally, summary->start_ns);

	rows_foreach(device, summary, devices) {
		moment->device_covered_ns += device->covered_ns - device->unrecorded_ns;
		moment->busy_ns += device->busy_ns;
	}
	rows_foreach(thread, summary, threads)
		moment->blocked_ns += thread->blocked_ns;
	rows_foreach(steps, summary, steps) {
		if (steps->count <= 0)
			continue;

		moment = moment_at(tally, MAX(steps->last_ns - 1, tally->sum.start_ns));
		moment->steps += steps->count;
		moment->step_ns += steps->total_ns;
		moment->slowest_step_ns =
			MAX(moment->slowest_step_ns, steps->total_ns / steps->count);
	}
}

void tally_add(struct tally *tally, const Gpusampd__Summary *summary)
{
	tables_foreach(table) {
		if (!message_field_has_rows(table))
			continue;
		for (size_t i = 0; i < *message_count(summary, table); i++)
			merge_row(tally, table->offset, message_rows(summary, table)[i]);
	}
	if (summary->end_ns <= summary->start_ns)
		return;

	bool is_first = tally->sum.end_ns == tally->sum.start_ns;
	tally->sum.start_ns =
		is_first ? summary->start_ns : MIN(tally->sum.start_ns, summary->start_ns);
	tally->sum.end_ns = MAX(tally->sum.end_ns, summary->end_ns);
	add_moments(tally, summary);
}
