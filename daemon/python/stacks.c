/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Code objects are kept in two generations. When the young one is full the old one is dropped, and
 * a code object that is used moves to the young one. Each remembers the frames made from it.
 */
#include "daemon/python/stacks.h"

#include "daemon/python/lines.h"
#include "daemon/python/remote.h"

#define GENERATION_BYTES (4 << 20)
#define FRAME_COST_BYTES 32 /* of an entry in a map */

struct code {
	uint64_t address;
	uint32_t tag;
	int32_t first_line;
	uint32_t name, file;
	bool hidden;
	struct map frames; /* by instruction offset */
	uint32_t lines_bytes;
	uint8_t lines[];
};

struct generation {
	struct map by_key;
	VEC(struct code *) codes;
	size_t size_bytes;
};

struct python_stacks {
	struct catalog *catalog;
	struct python_layout layout;
	struct python_reader *reader;
	struct generation young, old;
	uint64_t failures;

	/* The last stack, outermost first: the next one usually differs only at its top. */
	struct python_frame last_frames[PYTHON_DEPTH_LIMIT];
	uint32_t last_stacks[PYTHON_DEPTH_LIMIT];
	uint32_t last_depth, last_root;
};

struct python_stacks *python_stacks_new(struct catalog *catalog, const struct python_layout *layout,
					pid_t pid)
{
	struct python_stacks *stacks = xcalloc(1, sizeof(*stacks));

	stacks->catalog = catalog;
	stacks->layout = *layout;
	stacks->reader = pid ? python_reader_new(pid) : NULL;
	return stacks;
}

static void generation_free(struct generation *generation)
{
	vec_foreach(code, &generation->codes) {
		map_free(&(*code)->frames);
		free(*code);
	}
	vec_free(&generation->codes);
	map_free(&generation->by_key);
}

void python_stacks_free(struct python_stacks *stacks)
{
	if (!stacks)
		return;
	generation_free(&stacks->young);
	generation_free(&stacks->old);
	python_reader_free(stacks->reader);
	free(stacks);
}

static char *put_utf8(char *out, uint32_t character)
{
	if (!character || character > 0x10ffff || (character >= 0xd800 && character < 0xe000))
		character = 0xfffd;
	if (character < 0x80) {
		*out++ = character;
		return out;
	}

	int following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

	*out++ = 0xff80 >> following | character >> 6 * following;
	while (following--)
		*out++ = 0x80 | (character >> 6 * following & 63);
	return out;
}

char *python_text_to_utf8(struct python_text text)
{
	bool valid = text.width == 1 || text.width == 2 || text.width == 4;
	size_t length = valid ? text.size_bytes / text.width : 0;
	char *utf8 = xcalloc(length + 1, 4), *end = utf8;

	for (size_t n = 0; n < length; n++) {
		uint32_t character = 0; /* little-endian */

		memcpy(&character, (const char *)text.data + n * text.width, text.width);
		end = put_utf8(end, character);
	}
	return utf8;
}

static uint32_t intern_text(struct python_stacks *stacks, struct python_text text)
{
	text.size_bytes = MIN(text.size_bytes, PYTHON_TEXT_LIMIT);

	AUTO_FREE char *utf8 = python_text_to_utf8(text);

	return catalog_string(stacks->catalog, utf8);
}

static uint64_t code_key(uint64_t address, uint32_t tag)
{
	return address ^ tag * 0x9e3779b97f4a7c15ULL;
}

static struct code *generation_find(const struct generation *generation,
				    const struct python_frame *frame)
{
	uint64_t number = map_get(&generation->by_key, code_key(frame->code, frame->tag));
	struct code *code =
		number && generation->codes.items ? generation->codes.items[number - 1] : NULL;

	return code && code->address == frame->code && code->tag == frame->tag ? code : NULL;
}

static void make_room(struct python_stacks *stacks)
{
	if (stacks->young.size_bytes < GENERATION_BYTES)
		return;
	generation_free(&stacks->old);
	stacks->old = stacks->young;
	stacks->young = (struct generation){0};
}

static struct code *keep_code(struct python_stacks *stacks, const struct code *head,
			      const void *lines)
{
	struct generation *young = &stacks->young;
	struct code *code = xcalloc(1, sizeof(*code) + head->lines_bytes);

	*code = *head;
	code->frames = (struct map){0};
	if (code->lines_bytes)
		memcpy(code->lines, lines, code->lines_bytes);
	vec_push(&young->codes, code);
	*map_at(&young->by_key, code_key(code->address, code->tag)) = young->codes.count;
	young->size_bytes += sizeof(*code) + code->lines_bytes + 8 * FRAME_COST_BYTES;
	return code;
}

static struct code *add_code(struct python_stacks *stacks, const struct python_code *copy)
{
	struct code head = {
		.address = copy->address,
		.tag = copy->tag,
		.first_line = copy->first_line,
		.name = intern_text(stacks, copy->name),
		.file = intern_text(stacks, copy->file),
		.lines_bytes = MIN(copy->lines_bytes, PYTHON_LINES_LIMIT),
	};

	/* From 3.13, a specialised call of a class runs __init__ above _Py_InitCleanup's frame. */
	head.hidden = head.name == head.file &&
		      !strcmp(catalog_text(stacks->catalog, head.file), "__init__");
	return keep_code(stacks, &head, copy->lines);
}

void python_stacks_define(struct python_stacks *stacks, const struct python_code *code)
{
	make_room(stacks);
	add_code(stacks, code);
	stacks->last_depth = 0;
}

static bool still_there(struct python_stacks *stacks, const struct python_frame *frame,
			struct python_code_spans *spans)
{
	python_reader_forget(stacks->reader);
	return python_has_type(&stacks->layout, stacks->reader, frame->code, "code") &&
	       python_locate_code(&stacks->layout, stacks->reader, frame->code, spans) &&
	       spans->tag == frame->tag;
}

/* A freed object can keep its pointers while what they lead to is reused. */
static bool parts_are_alive(struct python_stacks *stacks, uint64_t address)
{
	const struct python_layout *layout = &stacks->layout;
	struct python_reader *reader = stacks->reader;
	uint64_t count = python_word(reader, address);

	/* The allocators link a free block through its first word, which was the count. */
	if (!layout->free_threaded && layout->minor < 14 && (!count || count >> 32))
		return false;
	return python_has_type(layout, reader, python_word(reader, address + layout->code_lines),
			       "bytes");
}

static struct code *read_code(struct python_stacks *stacks, const struct python_frame *frame)
{
	struct python_code_spans spans, again;

	if (!stacks->reader || !still_there(stacks, frame, &spans))
		return NULL;

	AUTO_FREE void *name = python_read_span(stacks->reader, spans.name);
	AUTO_FREE void *file = python_read_span(stacks->reader, spans.file);
	AUTO_FREE void *lines = python_read_span(stacks->reader, spans.lines);
	struct python_code copy = {
		.address = frame->code,
		.tag = frame->tag,
		.first_line = spans.first_line,
		.name = {name, spans.name.size_bytes, spans.name.width},
		.file = {file, spans.file.size_bytes, spans.file.width},
		.lines = lines,
		.lines_bytes = spans.lines.size_bytes,
	};

	if (!name || !file || !lines || !still_there(stacks, frame, &again) ||
	    !parts_are_alive(stacks, frame->code))
		return NULL;
	return add_code(stacks, &copy);
}

static struct code *find_code(struct python_stacks *stacks, const struct python_frame *frame)
{
	struct code *code = generation_find(&stacks->young, frame);

	if (code)
		return code;
	code = generation_find(&stacks->old, frame);
	return code ? keep_code(stacks, code, code->lines) : read_code(stacks, frame);
}

static uint32_t frame_at(struct python_stacks *stacks, struct code *code, uint32_t offset)
{
	uint64_t *known = map_at(&code->frames, offset);

	if (!*known) {
		uint32_t line = python_line(stacks->layout.minor, code->lines, code->lines_bytes,
					    code->first_line, offset);
		struct frame frame = {code->file, code->name, line, FRAME_PYTHON};

		/* A module starts on line 0, and code without a table has only its first line. */
		if (!line)
			frame.line = MAX(code->first_line, 0);
		*known = catalog_frame(stacks->catalog, frame);
		stacks->young.size_bytes += FRAME_COST_BYTES;
	}
	return *known;
}

static uint32_t push_marker(struct python_stacks *stacks, uint32_t parent, enum frame_kind kind,
			    const char *name)
{
	struct frame frame = {.function = catalog_string(stacks->catalog, name), .kind = kind};

	return catalog_stack(stacks->catalog, parent, catalog_frame(stacks->catalog, frame));
}

uint32_t python_stacks_resolve(struct python_stacks *stacks, const struct python_frame *frames,
			       uint32_t depth, bool cut)
{
	if (!depth)
		return 0;
	cut |= depth > PYTHON_DEPTH_LIMIT;
	depth = MIN(depth, PYTHON_DEPTH_LIMIT);

	uint32_t stack = cut ? push_marker(stacks, 0, FRAME_CUT, NULL) : 0;
	uint32_t shared = stack == stacks->last_root ? MIN(depth, stacks->last_depth) : 0;
	uint32_t n = 0, known = depth;

	stacks->last_root = stack;
	while (n < shared &&
	       !memcmp(&stacks->last_frames[n], &frames[depth - 1 - n], sizeof(*frames)))
		stack = stacks->last_stacks[n++];
	for (; n < depth; n++) {
		const struct python_frame *frame = &frames[depth - 1 - n];

		make_room(stacks);

		struct code *code = find_code(stacks, frame);

		if (!code) {
			stack = push_marker(stacks, stack, FRAME_BUILTIN, "<freed code>");
			known = MIN(known, n);
		} else if (!code->hidden) {
			stack = catalog_stack(stacks->catalog, stack,
					      frame_at(stacks, code, frame->offset));
		}
		stacks->last_frames[n] = *frame;
		stacks->last_stacks[n] = stack;
	}
	stacks->last_depth = known;
	stacks->failures += known < depth;
	return stack;
}

uint64_t python_stacks_take_failures(struct python_stacks *stacks)
{
	uint64_t failures = stacks->failures;

	stacks->failures = 0;
	return failures;
}
