// SPDX-License-Identifier: Apache-2.0
#include "daemon/model/catalog.h"

#include "daemon/base/khash.h"
#include "daemon/base/text.h"

/* The analysis keeps state for every id up to the highest, and no job has this many. */
#define DEVICE_LIMIT 65536

struct slice {
	const char *text;
	size_t size_bytes;
};

static inline uint64_t mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

/* A word at a time, since a trace repeats each long name in every event. */
static inline khint_t hash_slice(struct slice slice)
{
	uint64_t hash = slice.size_bytes, word = 0;
	size_t at = 0;

	for (; at + sizeof(word) <= slice.size_bytes; at += sizeof(word)) {
		memcpy(&word, slice.text + at, sizeof(word));
		hash = mix(hash, word);
	}
	for (word = 0; at < slice.size_bytes; at++)
		word = word << 8 | (unsigned char)slice.text[at];
	return mix(hash, word);
}

static inline bool same_slice(struct slice a, struct slice b)
{
	return a.size_bytes == b.size_bytes && memcmp(a.text, b.text, a.size_bytes) == 0;
}

static inline khint_t hash_frame(struct frame frame)
{
	return hash_slice((struct slice){(const char *)&frame, sizeof(frame)});
}

static inline bool same_frame(struct frame a, struct frame b)
{
	return a.file == b.file && a.function == b.function && a.line == b.line && a.kind == b.kind;
}

// NOLINTBEGIN(clang-analyzer-*)
KHASH_INIT(strings, struct slice, uint32_t, 1, hash_slice, same_slice)
KHASH_INIT(frames, struct frame, uint32_t, 1, hash_frame, same_frame)
// NOLINTEND(clang-analyzer-*)

struct catalog *catalog_new(void)
{
	struct catalog *catalog = xcalloc(1, sizeof(*catalog));

	vec_push(&catalog->strings, xstrdup(""));
	vec_push(&catalog->frames, (struct frame){0});
	vec_push(&catalog->stacks, (struct stack){0});
	vec_push(&catalog->processes, (struct process){.rank = -1});
	vec_push(&catalog->threads, (struct thread){0});
	vec_push(&catalog->devices, (struct device){0});
	vec_push(&catalog->sources, (struct source_line){0});
	catalog->string_ids = kh_init(strings);
	catalog->frame_ids = kh_init(frames);
	return catalog;
}

void catalog_free(struct catalog *catalog)
{
	if (!catalog)
		return;

	vec_foreach(text, &catalog->strings)
		free(*text);
	vec_free(&catalog->strings);
	vec_free(&catalog->frames);
	vec_free(&catalog->stacks);
	vec_free(&catalog->processes);
	vec_free(&catalog->threads);
	vec_free(&catalog->devices);
	vec_free(&catalog->sources);
	vec_free(&catalog->changed_threads);
	kh_destroy(strings, catalog->string_ids);
	kh_destroy(frames, catalog->frame_ids);
	map_free(&catalog->stack_ids);
	map_free(&catalog->thread_ids);
	map_free(&catalog->source_ids);
	map_free(&catalog->devices_by_uuid);
	map_free(&catalog->devices_by_index);
	free(catalog);
}

static uint32_t find_string(const struct catalog *catalog, struct slice slice)
{
	const kh_strings_t *ids = catalog->string_ids;
	khint_t at = kh_get(strings, ids, slice);

	return at == kh_end(ids) ? 0 : kh_val(ids, at);
}

uint32_t catalog_bytes(struct catalog *catalog, const char *text, size_t size_bytes)
{
	if (size_bytes == 0)
		return 0;

	uint32_t id = find_string(catalog, (struct slice){text, size_bytes});
	if (id)
		return id;

	AUTO_FREE char *valid = text_to_utf8(text, size_bytes, CATALOG_STRING_LIMIT);
	struct slice slice = {valid, strlen(valid)};
	id = find_string(catalog, slice);
	if (id || catalog->strings.count >= CATALOG_ENTRY_LIMIT ||
	    catalog->text_bytes >= CATALOG_TEXT_LIMIT)
		return id;

	vec_push(&catalog->strings, xstrdup(valid));
	slice.text = *vec_last(&catalog->strings);
	catalog->text_bytes += slice.size_bytes;

	kh_strings_t *ids = catalog->string_ids;
	int is_new = 0;
	khint_t at = kh_put(strings, ids, slice, &is_new);
	return kh_val(ids, at) = catalog->strings.count - 1;
}

uint32_t catalog_string(struct catalog *catalog, const char *text)
{
	return text ? catalog_bytes(catalog, text, strlen(text)) : 0;
}

uint32_t catalog_frame(struct catalog *catalog, struct frame frame)
{
	kh_frames_t *ids = catalog->frame_ids;
	khint_t at = kh_get(frames, ids, frame);

	if (at != kh_end(ids))
		return kh_val(ids, at);
	if (catalog->frames.count >= CATALOG_ENTRY_LIMIT)
		return 0;

	int is_new = 0;
	at = kh_put(frames, ids, frame, &is_new);
	vec_push(&catalog->frames, frame);
	return kh_val(ids, at) = catalog->frames.count - 1;
}

uint32_t catalog_stack(struct catalog *catalog, uint32_t parent, uint32_t frame)
{
	uint32_t depth = catalog->stacks.items[parent].depth + 1;
	if (!frame || depth > CATALOG_DEPTH_LIMIT)
		return parent;

	uint32_t id = map_get(&catalog->stack_ids, map_key(parent, frame));
	if (id || catalog->stacks.count >= CATALOG_ENTRY_LIMIT)
		return id;

	vec_push(&catalog->stacks, (struct stack){parent, frame, depth});
	return *map_at(&catalog->stack_ids, map_key(parent, frame)) = catalog->stacks.count - 1;
}

uint32_t catalog_process(struct catalog *catalog, struct process process)
{
	if (catalog->processes.count >= CATALOG_ENTRY_LIMIT)
		return 0;

	vec_push(&catalog->processes, process);
	return catalog->processes.count - 1;
}

static void note_change(struct catalog *catalog, uint32_t thread)
{
	if (catalog->changed_threads.count < CATALOG_ENTRY_LIMIT)
		vec_push(&catalog->changed_threads, thread);
}

uint32_t catalog_thread(struct catalog *catalog, uint32_t process, int64_t tid, const char *name)
{
	/* Only a trace has wider ids, which are pthread_t values that differ in their low half. */
	uint64_t key = map_key(process, (uint32_t)tid);
	uint32_t id = map_get(&catalog->thread_ids, key);
	bool is_new = !id;

	if (is_new) {
		if (catalog->threads.count >= CATALOG_ENTRY_LIMIT)
			return 0;
		vec_push(&catalog->threads, (struct thread){.process = process, .tid = tid});
		id = *map_at(&catalog->thread_ids, key) = catalog->threads.count - 1;
	}

	struct thread *thread = &catalog->threads.items[id];
	if (name && strcmp(name, catalog_text(catalog, thread->name)) != 0) {
		uint32_t string = catalog_string(catalog, name);

		if (!is_new && string != thread->name)
			note_change(catalog, id);
		thread->name = string;
		thread->autograd |= text_starts_with(name, "pt_autograd_");
	}
	return id;
}

void catalog_mark_autograd(struct catalog *catalog, uint32_t thread)
{
	if (thread && !catalog->threads.items[thread].autograd) {
		catalog->threads.items[thread].autograd = true;
		note_change(catalog, thread);
	}
}

uint32_t catalog_device(struct catalog *catalog, uint32_t process, uint32_t index, const char *uuid,
			const char *name)
{
	struct device wanted = {
		.process = process,
		.index = index,
		.hostname = catalog->processes.items[process].hostname,
		.uuid = catalog_string(catalog, uuid),
		.name = catalog_string(catalog, name),
	};

	uint64_t by_uuid = map_key(wanted.hostname, wanted.uuid),
		 by_index = map_key(process, index);
	uint32_t id = wanted.uuid ? map_get(&catalog->devices_by_uuid, by_uuid)
				  : map_get(&catalog->devices_by_index, by_index);

	if (id || catalog->devices.count >= DEVICE_LIMIT)
		return id;

	id = catalog->devices.count;
	vec_push(&catalog->devices, wanted);
	if (wanted.uuid)
		*map_at(&catalog->devices_by_uuid, by_uuid) = id;
	if (!map_get(&catalog->devices_by_index, by_index))
		*map_at(&catalog->devices_by_index, by_index) = id;
	return id;
}

void catalog_add_source(struct catalog *catalog, uint32_t file, uint32_t line, const char *text,
			size_t size_bytes)
{
	if (catalog->sources.count >= CATALOG_ENTRY_LIMIT || catalog_source(catalog, file, line))
		return;

	uint32_t string = catalog_bytes(catalog, text, size_bytes);
	vec_push(&catalog->sources, (struct source_line){file, line, string});
	*map_at(&catalog->source_ids, map_key(file, line)) = catalog->sources.count - 1;
}

const char *catalog_source(const struct catalog *catalog, uint32_t file, uint32_t line)
{
	uint32_t id = map_get(&catalog->source_ids, map_key(file, line));

	return id ? catalog_text(catalog, catalog->sources.items[id].text) : NULL;
}
