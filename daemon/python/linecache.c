/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads sys.modules["linecache"].cache[file], where IPython, torch.fx and doctest register text
 * that has no file. An entry is (size, mtime, lines, name). The process runs meanwhile, so every
 * type is checked and every size bounded.
 */
#include <stdio.h>
#include <string.h>

#include "daemon/python/interpreter.h"
#include "daemon/python/remote.h"
#include "daemon/python/stacks.h"

#define ENTRY_LIMIT (1 << 17)
#define LINE_LIMIT (1 << 16)
#define LINE_LIMIT_BYTES (1 << 16)
#define SOURCE_LIMIT_BYTES (4 << 20)
#define ENTRY_LINES 2

struct heap {
	const struct python_layout *layout;
	struct python_reader *reader;
};

static uint64_t word(const struct heap *heap, uint64_t address)
{
	return python_word(heap->reader, address);
}

static bool is(const struct heap *heap, uint64_t object, const char *type)
{
	return python_has_type(heap->layout, heap->reader, object, type);
}

static char *read_text(const struct heap *heap, uint64_t object, uint32_t limit_bytes)
{
	struct python_span span;

	if (!is(heap, object, "str") ||
	    !python_locate_text(heap->layout, heap->reader, object, limit_bytes, &span))
		return NULL;

	AUTO_FREE void *data = python_read_span(heap->reader, span);

	if (!data)
		return NULL;
	return python_text_to_utf8((struct python_text){data, span.size_bytes, span.width});
}

static bool text_equals(const struct heap *heap, uint64_t object, const char *text)
{
	uint64_t length = 0;

	for (const char *at = text; *at; at++)
		length += (*at & 0xc0) != 0x80;
	if (word(heap, object + heap->layout->text_length) != length)
		return false;

	AUTO_FREE char *found = read_text(heap, object, PYTHON_TEXT_LIMIT);

	return found && !strcmp(found, text);
}

static uint64_t index_bytes(const struct heap *heap, uint64_t keys)
{
	uint64_t size = word(heap, keys + heap->layout->keys_size);

	if (heap->layout->keys_kind)
		return UINT64_C(1) << (size & 63);
	return size * (size <= 0xff ? 1 : size <= 0xffff ? 2 : 4);
}

static uint64_t dict_get(const struct heap *heap, uint64_t dict, const char *key)
{
	const struct python_layout *layout = heap->layout;

	if (!is(heap, dict, "dict"))
		return 0;

	uint64_t keys = word(heap, dict + layout->dict_keys);
	uint64_t count = MIN(word(heap, keys + layout->keys_entry_count), ENTRY_LIMIT);
	/* An entry ends with its key and value. A hash comes first, unless all keys are str. */
	bool hashed = !layout->keys_kind || !(word(heap, keys + layout->keys_kind) & 0xff);
	uint64_t entry = keys + layout->keys_indices + index_bytes(heap, keys) + (hashed ? 8 : 0);

	for (uint64_t n = 0; n < count; n++, entry += hashed ? 24 : 16)
		if (text_equals(heap, word(heap, entry), key))
			return word(heap, entry + 8);
	return 0;
}

static char *join_lines(const struct heap *heap, uint64_t list)
{
	uint64_t count = MIN(word(heap, list + heap->layout->object_size), LINE_LIMIT);
	uint64_t items = word(heap, list + heap->layout->list_items);
	AUTO_FREE char *text = xstrdup("");
	size_t size_bytes = 0;

	for (uint64_t n = 0; n < count && size_bytes < SOURCE_LIMIT_BYTES; n++) {
		AUTO_FREE char *line = read_text(heap, word(heap, items + 8 * n), LINE_LIMIT_BYTES);

		if (!line)
			return NULL;

		/* One item is one line, whatever it holds. */
		int length = strcspn(line, "\n");

		text = xrealloc(text, size_bytes + length + 2, 1);
		size_bytes += snprintf(text + size_bytes, length + 2, "%.*s\n", length, line);
	}
	return MOVE(text);
}

char *python_cached_source(const struct python_interpreter *python, const char *file)
{
	const struct python_layout *layout = &python->layout;
	AUTO(python_reader_free) struct python_reader *reader = python_reader_new(python->pid);
	const struct heap heap = {layout, reader};
	uint64_t modules = word(&heap, python->main_interpreter + layout->interpreter_modules);
	uint64_t module = dict_get(&heap, modules, "linecache");

	if (!is(&heap, module, "module"))
		return NULL;

	uint64_t cache = dict_get(&heap, word(&heap, module + layout->module_dict), "cache");
	uint64_t entry = dict_get(&heap, cache, file);

	if (!is(&heap, entry, "tuple") || word(&heap, entry + layout->object_size) <= ENTRY_LINES)
		return NULL;

	uint64_t lines = word(&heap, entry + layout->tuple_items + 8 * ENTRY_LINES);

	return is(&heap, lines, "list") ? join_lines(&heap, lines) : NULL;
}
