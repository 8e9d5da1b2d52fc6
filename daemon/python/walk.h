/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The one walk over CPython's frames, for eBPF, for the agent and for another process's memory.
 * It calls no library, takes no lock and keeps no state.
 *
 * Inside the process, define PYTHON_WALK_IN_PROCESS before including this, pass NULL as the
 * reader, and walk only the calling thread. Otherwise define struct python_reader and
 * python_view() after including it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/python/frame.h"
#include "daemon/python/layout.h"

#define PYTHON_INLINE static inline __attribute__((always_inline, unused))

/* The most that one view holds. Offsets into a view are cut to 8 bits, for the eBPF verifier. */
#define PYTHON_VIEW_BYTES 256

/* A view stays valid until the next one in the same slot. */
enum python_slot {
	PYTHON_SLOT_FRAME,
	PYTHON_SLOT_CODE,
	PYTHON_SLOT_WORD,
	PYTHON_SLOTS
};

struct python_reader;

/* The @size_bytes at @address in the process, or NULL if they cannot be read. */
PYTHON_INLINE const char *python_view(struct python_reader *reader, enum python_slot slot,
				      uint64_t address, uint32_t size_bytes);

#ifdef PYTHON_WALK_IN_PROCESS
PYTHON_INLINE const char *python_view(struct python_reader *reader, enum python_slot slot,
				      uint64_t address, uint32_t size_bytes)
{
	(void)reader, (void)size_bytes;
	/* A word lies inside an object, so the compiler may drop the callers' checks. */
	if (slot == PYTHON_SLOT_WORD && !address)
		__builtin_unreachable();
	return (const char *)address;
}
#endif

typedef uint64_t python_u64 __attribute__((may_alias));
typedef uint32_t python_u32 __attribute__((may_alias));

PYTHON_INLINE uint64_t python_field64(const char *view, uint32_t offset)
{
	return *(const python_u64 *)(view + (offset & 0xf8));
}

PYTHON_INLINE uint32_t python_field32(const char *view, uint32_t offset)
{
	return *(const python_u32 *)(view + (offset & 0xfc));
}

/* The aligned word at @address, or 0 if it cannot be read. */
PYTHON_INLINE uint64_t python_word(struct python_reader *reader, uint64_t address)
{
	const char *view = python_view(reader, PYTHON_SLOT_WORD, address, 8);

	return view ? python_field64(view, 0) : 0;
}

PYTHON_INLINE uint64_t python_mix(uint64_t hash, uint64_t value)
{
	return (hash << 13 | hash >> 51) + value;
}

/* How many bytes surely follow the shortest header of a str. A subclass keeps them elsewhere. */
PYTHON_INLINE uint64_t python_inline_length(const struct python_layout *layout,
					    struct python_reader *reader, uint64_t text)
{
	const char *view = python_view(reader, PYTHON_SLOT_WORD, text, layout->text_ascii_data);

	if (!view || !(python_field32(view, layout->text_state) >> layout->text_kind_shift & 8))
		return 0;
	return python_field64(view, layout->text_length);
}

/*
 * From 3.12 each code object has a serial number. Before that, the allocator readily gives a new
 * code object, its names and its line table the very addresses of the ones just freed, so a little
 * of what they contain goes in as well.
 */
PYTHON_INLINE uint32_t python_code_tag(const struct python_layout *layout,
				       struct python_reader *reader, const char *code)
{
	uint64_t file = python_field64(code, layout->code_file);
	uint64_t name = python_field64(code, layout->code_name);
	uint64_t lines = python_field64(code, layout->code_lines);
	uint64_t hash = python_field32(code, layout->code_first_line);

	hash = python_mix(python_mix(python_mix(hash, file), name), lines);
	if (layout->code_version) {
		hash = python_mix(hash, python_field32(code, layout->code_version));
	} else {
		uint64_t length = python_inline_length(layout, reader, file);
		uint64_t last_whole_word = file + layout->text_ascii_data + (length & ~7ULL) - 8;
		const char *tail = python_view(reader, PYTHON_SLOT_WORD, last_whole_word, 16);

		if (tail) {
			uint64_t used = (1ULL << (length & 7) * 8) - 1;

			hash = python_mix(hash, python_field64(tail, 0));
			hash = python_mix(hash, python_field64(tail, 8) & used);
		}
		hash = python_mix(hash, python_word(reader, name + layout->text_hash));
		hash = python_mix(hash, python_word(reader, lines + layout->bytes_data));
	}
	return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15ULL >> 32;
}

/* Sets @ret_frame to the innermost frame of a PyThreadState, 0 if it has none. */
PYTHON_INLINE bool python_walk_start(const struct python_layout *layout,
				     struct python_reader *reader, uint64_t thread_state,
				     uint64_t *ret_frame)
{
	const char *view =
		python_view(reader, PYTHON_SLOT_WORD, thread_state + layout->thread_frame, 8);

	if (view && layout->has_cframe && python_field64(view, 0))
		view = python_view(reader, PYTHON_SLOT_WORD,
				   python_field64(view, 0) + layout->cframe_frame, 8);
	if (!view)
		return false;
	*ret_frame = python_field64(view, 0);
	return true;
}

/* Only a free-threaded build needs the view @code. */
PYTHON_INLINE uint32_t python_frame_offset(const struct python_layout *layout,
					   struct python_reader *reader, const char *frame,
					   const char *code, uint64_t code_address)
{
	int64_t offset;

	if (layout->minor <= 10) {
		offset = (int32_t)python_field32(frame, layout->frame_instruction);
		offset *= layout->minor - 8; /* bytes in 3.9, two-byte units in 3.10 */
	} else {
		uint64_t first = code_address + layout->code_instructions;

		if (layout->frame_copy_index) {
			uint64_t copy = python_field32(frame, layout->frame_copy_index);
			uint64_t copies = python_field64(code, layout->code_copies);

			if (copy)
				first = python_word(reader,
						    copies + layout->copies_entries + 8 * copy);
		}
		offset = (int64_t)(python_field64(frame, layout->frame_instruction) - first);
	}
	/* A frame that has not started yet is one instruction before the first. */
	return offset < 0 ? 0 : (uint32_t)offset;
}

/* Whether it only marks an entry from C. */
PYTHON_INLINE bool python_frame_is_shim(const struct python_layout *layout, const char *frame)
{
	return layout->frame_owner &&
	       (uint8_t)frame[layout->frame_owner & 0xff] >= layout->first_shim_owner;
}

/* From 3.14 this is a _PyStackRef, with tags in its low bits. */
PYTHON_INLINE uint64_t python_frame_code(const struct python_layout *layout, const char *frame)
{
	return python_field64(frame, layout->frame_code) & ~7ULL;
}

/*
 * The tags that one walk has worked out, which its frames keep valid. Every layer of a model passes
 * through the same two functions, so this saves a reader from outside about half its reads.
 */
struct python_memo {
	struct python_frame frames[8];
};

/*
 * Reads the frame at *@cursor and moves that to its caller. Returns 1 with @out filled, 0 for a
 * frame that only marks an entry from C, or -1 if memory cannot be read. @memo may be NULL.
 */
PYTHON_INLINE int python_walk_step(const struct python_layout *layout, struct python_reader *reader,
				   struct python_memo *memo, uint64_t *cursor,
				   struct python_frame *out)
{
	const char *frame = python_view(reader, PYTHON_SLOT_FRAME, *cursor, layout->frame_bytes);

	if (!frame)
		return -1;
	*cursor = python_field64(frame, layout->frame_previous);
	if (python_frame_is_shim(layout, frame))
		return 0;

	uint64_t address = python_frame_code(layout, frame);
	struct python_frame *known =
		memo ? &memo->frames[address * 0x9e3779b97f4a7c15ULL >> 61] : 0;

	out->code = address;
	if (known && address && known->code == address && !layout->frame_copy_index) {
		out->offset = python_frame_offset(layout, reader, frame, frame, address);
		out->tag = known->tag;
		return 1;
	}

	const char *code = python_view(reader, PYTHON_SLOT_CODE, address, layout->code_bytes);

	if (!code)
		return -1;
	out->offset = python_frame_offset(layout, reader, frame, code, address);
	out->tag = python_code_tag(layout, reader, code);
	if (known)
		*known = *out;
	return 1;
}

/* Fills @frames, innermost first, from a PyThreadState. Returns how many there are. */
PYTHON_INLINE uint32_t python_walk(const struct python_layout *layout, struct python_reader *reader,
				   uint64_t thread_state, struct python_frame *frames,
				   uint32_t room, enum python_walk_end *ret_end)
{
	struct python_memo memo = {0};
	uint64_t cursor = 0;
	uint32_t depth = 0;

	*ret_end = PYTHON_WALK_FAILED;
	if (!python_walk_start(layout, reader, thread_state, &cursor))
		return 0;
	/* Each frame may have an entry frame below it. The bound also ends a cycle. */
	for (uint32_t steps = 0; cursor && steps < 2 * room + 4; steps++) {
		struct python_frame spare;
		struct python_frame *frame = depth < room ? &frames[depth] : &spare;
		int found = python_walk_step(layout, reader, &memo, &cursor, frame);

		if (found < 0)
			return depth;
		if (found && depth == room) {
			*ret_end = PYTHON_WALK_CUT;
			return depth;
		}
		depth += found;
	}
	*ret_end = cursor ? PYTHON_WALK_CUT : PYTHON_WALK_WHOLE;
	return depth;
}

/* Bytes in the process. */
struct python_span {
	uint64_t address;
	uint32_t size_bytes;
	uint32_t width; /* bytes for each character: 1 (Latin-1), 2 or 4 */
};

/* The characters of the str at @text. */
PYTHON_INLINE bool python_locate_text(const struct python_layout *layout,
				      struct python_reader *reader, uint64_t text,
				      uint32_t limit_bytes, struct python_span *out)
{
	const char *view = python_view(reader, PYTHON_SLOT_WORD, text, layout->text_ascii_data);

	if (!view)
		return false;

	uint64_t length = python_field64(view, layout->text_length);
	uint32_t state = python_field32(view, layout->text_state) >> layout->text_kind_shift;
	bool compact = state & 8, ascii = state & 16;

	out->width = state & 7;
	if (out->width != 1 && out->width != 2 && out->width != 4)
		return false;
	if (length > limit_bytes / out->width)
		length = limit_bytes / out->width;
	out->size_bytes = length * out->width;
	if (compact)
		out->address = text + (ascii ? layout->text_ascii_data : layout->text_compact_data);
	else
		out->address = python_word(reader, text + layout->text_compact_data);
	return true;
}

/* What has to be copied from a code object to name its frames after it has been freed. */
struct python_code_spans {
	struct python_span name, file, lines;
	int32_t first_line;
	uint32_t tag;
};

PYTHON_INLINE bool python_locate_code(const struct python_layout *layout,
				      struct python_reader *reader, uint64_t address,
				      struct python_code_spans *out)
{
	const char *code = python_view(reader, PYTHON_SLOT_CODE, address, layout->code_bytes);

	if (!code)
		return false;

	uint64_t lines = python_field64(code, layout->code_lines);
	uint64_t size_bytes = python_word(reader, lines + layout->object_size);

	out->lines.address = lines + layout->bytes_data;
	out->lines.size_bytes = size_bytes < PYTHON_LINES_LIMIT ? size_bytes : PYTHON_LINES_LIMIT;
	out->lines.width = 1;
	out->first_line = (int32_t)python_field32(code, layout->code_first_line);
	out->tag = python_code_tag(layout, reader, code);
	return python_locate_text(layout, reader, python_field64(code, layout->code_name),
				  PYTHON_TEXT_LIMIT, &out->name) &&
	       python_locate_text(layout, reader, python_field64(code, layout->code_file),
				  PYTHON_TEXT_LIMIT, &out->file);
}
