// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/tally.h"

#include "daemon/base/clock.h"

#define MOMENT_LIMIT 1024
/* An entry's key, and the fields of its row that every launch adds to. */
#define PREFETCH_BYTES 192

/*
 * A job is a loop, so the rows of one thread or device are wanted again and again in the order in
 * which they were added. Each entry leads to the next, which is fetched while this one is used.
 */
struct entry {
	struct row_key key;
	const struct entry *next;
	uint64_t next_hash;
	ProtobufCMessage row[];
};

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
	return tally;
}

void tally_clear(struct tally *tally)
{
	tables_foreach(table)
		if (message_field_has_rows(table))
			free(message_rows(&tally->sum, table));
	gpusampd__summary__init(&tally->sum);
	map_clear(&tally->rows);
	arena_free(&tally->memory);
	memset(tally->newest, 0, sizeof(tally->newest));
	vec_free(&tally->moments);
}

void tally_free(struct tally *tally)
{
	if (!tally)
		return;

	tally_clear(tally);
	map_free(&tally->rows);
	free(tally);
}

static __attribute__((noinline)) struct entry *add_row(struct tally *tally,
						       const struct row_key *key, uint64_t hash)
{
	const ProtobufCFieldDescriptor *table = gpusampd__summary__descriptor.fields;
	while (table->offset != key->table)
		table++;

	const ProtobufCMessageDescriptor *type = table->descriptor;
	struct entry *entry = arena_take(&tally->memory, sizeof(*entry) + type->sizeof_message);
	ProtobufCMessage *row = entry->row;
	struct entry **newest = &tally->newest[(key->table + key->fields[0] * 7) % TALLY_CHAINS];

	*entry = (struct entry){*key, entry, hash};
	if (*newest) {
		(*newest)->next = entry;
		(*newest)->next_hash = hash;
	}
	*newest = entry;
	protobuf_c_message_init(type, row);
	for (size_t i = 0; is_key(&type->fields[i]); i++)
		*(uint32_t *)message_value(row, &type->fields[i]) = key->fields[i];

	size_t *count = message_count(&tally->sum, table);
	ProtobufCMessage ***rows = message_value(&tally->sum, table);
	if ((*count & (*count - 1)) == 0)
		*rows = xrealloc(*rows, 2 * *count, sizeof(**rows));
	(*rows)[(*count)++] = row;
	return entry;
}

/* Field by field, as the caller has just stored them: a wider load would wait for those stores. */
static uint64_t hash_key(const struct row_key *key)
{
	const uint32_t *fields = key->fields;

	return key->table + fields[0] * 0xff51afd7ed558ccdULL + fields[1] * 0xc4ceb9fe1a85ec53ULL +
	       fields[2] * 0xbf58476d1ce4e5b9ULL + fields[3] * 0x94d049bb133111ebULL +
	       fields[4] * 0xd6e8feb86659fd93ULL;
}

static bool same_key(const struct row_key *a, const struct row_key *b)
{
	return a->fields[0] == b->fields[0] && a->fields[1] == b->fields[1] &&
	       a->fields[2] == b->fields[2] && a->fields[3] == b->fields[3] &&
	       a->fields[4] == b->fields[4] && a->table == b->table;
}

void *tally_find(struct tally *tally, const struct row_key *key)
{
	/* Of two keys with one hash, the second goes by the next number. */
	for (uint64_t hash = hash_key(key);; hash++) {
		uint64_t *address = map_at(&tally->rows, hash);

		if (!*address)
			*address = (uintptr_t)add_row(tally, key, hash);

		struct entry *entry = (struct entry *)(uintptr_t)*address;
		if (!same_key(&entry->key, key))
			continue;
		map_prefetch(&tally->rows, entry->next_hash);
		prefetch(entry->next, PREFETCH_BYTES);
		return entry->row;
	}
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
