/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/stacks.h"

#include <string.h>

#include "daemon/agent/channel.h"
#include "daemon/agent/libraries.h"
#include "daemon/base/macros.h"
#include "daemon/python/table.h"
#include "daemon/python/versions.h"

#define PYTHON_WALK_IN_PROCESS
#include "daemon/python/walk.h"

/*
 * The daemon keeps only the last few megabytes of code objects. Each time that this much has been
 * sent, all count as unsent, so that a new stack never refers to one that it has dropped.
 */
#define CODE_MEMORY_BYTES (2 << 20)
#define CODE_OVERHEAD_BYTES 1024
#define STATE_LIMIT_BYTES 512
/* Real keys are odd. */
#define UNKNOWN_KEY 2
#define ODD_FACTOR UINT64_C(0x9e3779b97f4a7c15)

struct interpreter interpreter;

static _Atomic uint64_t code_bytes_sent;

static uint64_t (*key_of_own)(uint64_t thread_state);

typedef uint64_t unaligned_u64 __attribute__((may_alias, aligned(1)));

static inline uint64_t word_at(uint64_t address)
{
	return *(const unaligned_u64 *)address;
}

/* Tells apart the code objects that python_code_tag() does, in fewer steps. */
PYTHON_INLINE uint64_t code_mark(const struct python_layout *layout, const char *code)
{
	uint64_t version = layout->code_version ? python_field32(code, layout->code_version) : 0;

	/* The counter is a whole interpreter's, and stays at 0 once it has run out. */
	if (__builtin_expect(version != 0, layout->code_version != 0))
		return version;

	uint64_t file = python_field64(code, layout->code_file);
	uint64_t name = python_field64(code, layout->code_name);
	uint64_t lines = python_field64(code, layout->code_lines);
	uint64_t file_end =
		file + layout->text_ascii_data + python_inline_length(layout, NULL, file);
	uint64_t places = python_mix(python_mix(file, name), lines);
	uint64_t texts = python_mix(word_at(file_end - 16), word_at(file_end - 8));
	uint64_t rest = python_mix(word_at(lines + layout->bytes_data),
				   python_field32(code, layout->code_first_line));

	return (places ^ word_at(name + layout->text_hash)) + texts * ODD_FACTOR + rest;
}

/*
 * The hot path stores nothing, and is not python_walk(), because a key needs no offsets: it only
 * has to change whenever that walk's frames would. It is 0 for a thread without frames.
 */
PYTHON_INLINE uint64_t key_by(const struct python_layout *layout, uint64_t thread_state)
{
	uint64_t key = atomic_load_explicit(&channel_salt, memory_order_relaxed);
	uint64_t cursor = 0;

	if (!python_walk_start(layout, NULL, thread_state, &cursor) || !cursor)
		return 0;
	for (uint32_t steps = 0; cursor && steps < PYTHON_DEPTH_LIMIT; steps++) {
		const char *frame = (const char *)cursor;

		cursor = python_field64(frame, layout->frame_previous);
		if (python_frame_is_shim(layout, frame))
			continue;

		uint64_t code = python_frame_code(layout, frame);
		uint64_t place =
			layout->minor > 10
				? python_field64(frame, layout->frame_instruction)
				: code + ((uint64_t)python_field32(frame, layout->frame_instruction)
					  << 44);

		if (!code)
			return UNKNOWN_KEY;
		key = key * ODD_FACTOR + hash_mix(place, code_mark(layout, (const char *)code));
	}
	return cursor ? UNKNOWN_KEY : key | 1;
}

static uint64_t key_by_any_layout(uint64_t thread_state)
{
	return key_by(&interpreter.layout, thread_state);
}

/* With its offsets as constants, the walk is markedly faster. */
#define EACH_VERSION(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9)
#define DEFINE_WALK(n)                                                                             \
	static uint64_t key_by_version_##n(uint64_t thread_state)                                  \
	{                                                                                          \
		return key_by(&versions[n].layout, thread_state);                                  \
	}
#define NAME_WALK(n) key_by_version_##n,

EACH_VERSION(DEFINE_WALK)

static void choose_walk(void)
{
	static uint64_t (*const walks[])(uint64_t) = {EACH_VERSION(NAME_WALK)};

	_Static_assert(ARRAY_SIZE(walks) <= ARRAY_SIZE(versions), "each walk has its layout");
	key_of_own = key_by_any_layout;
	for (size_t n = 0; n < ARRAY_SIZE(walks); n++) {
		/* The offsets in the runtime and the interpreter move most, and it uses none. */
		struct python_layout layout = interpreter.layout;

		memcpy(&layout, &versions[n].layout, offsetof(struct python_layout, thread_frame));
		if (memcmp(&layout, &versions[n].layout, sizeof(layout)) == 0)
			key_of_own = walks[n];
	}
}

static bool find_layout(const char *version, struct python_layout *ret_layout)
{
	const struct python_description *description = interpreter.runtime;

	if (memcmp(description->cookie, PYTHON_COOKIE, sizeof(description->cookie)) == 0)
		return python_layout_get((uint8_t)(description->version >> 16),
					 description->free_threaded, ret_layout) &&
		       python_layout_correct(ret_layout, description);

	unsigned int minor = 0;

	if (strncmp(version, "3.", 2) != 0)
		return false;
	for (const char *at = version + 2; *at >= '0' && *at <= '9'; at++)
		minor = minor * 10 + (*at - '0');
	return python_layout_get(minor, false, ret_layout);
}

bool stacks_prepare(void)
{
	if (interpreter.this_thread_state)
		return true;

	const char *(*version)(void) = libraries_python_symbol("Py_GetVersion");

	interpreter.runtime = libraries_python_symbol("_PyRuntime");
	interpreter.code_type = libraries_python_symbol("PyCode_Type");
	interpreter.is_initialised = libraries_python_symbol("Py_IsInitialized");
	if (!version || !interpreter.runtime || !interpreter.is_initialised ||
	    !find_layout(version(), &interpreter.layout))
		return false;

	choose_walk();
	interpreter.this_thread_state = libraries_python_symbol("PyGILState_GetThisThreadState");
	return interpreter.this_thread_state;
}

static bool define_code(const struct python_frame *frame, const struct code_access *access)
{
	uint64_t salt = hash_mix(channel_salt, code_bytes_sent / CODE_MEMORY_BYTES);
	uint64_t key = hash_mix(salt + frame->code, frame->tag) | 1;
	struct python_code_spans spans;

	if (channel_knows(key))
		return true;
	if (!access->locate(frame, &spans))
		return false;

	size_t data_bytes = spans.file.size_bytes + spans.name.size_bytes + spans.lines.size_bytes;
	struct reservation reservation =
		channel_reserve(RECORD_CODE, sizeof(struct record_code) + data_bytes);
	struct record_code *code = reservation.body;
	if (!code)
		return false;

	*code = (struct record_code){
		.address = frame->code,
		.tag = frame->tag,
		.first_line = spans.first_line,
		.file_bytes = spans.file.size_bytes,
		.name_bytes = spans.name.size_bytes,
		.table_bytes = spans.lines.size_bytes,
		.file_width = spans.file.width,
		.name_width = spans.name.width,
		.python_minor = interpreter.layout.minor,
	};

	uint8_t *name = code->data + spans.file.size_bytes;
	uint8_t *table = name + spans.name.size_bytes;
	bool copied = access->copy(code->data, spans.file.address, spans.file.size_bytes) &&
		      access->copy(name, spans.name.address, spans.name.size_bytes) &&
		      access->copy(table, spans.lines.address, spans.lines.size_bytes);

	if (!copied)
		code->address = 0;
	channel_commit(reservation);
	code_bytes_sent += data_bytes + CODE_OVERHEAD_BYTES;
	if (copied)
		channel_remember(key);
	return copied;
}

static uint64_t define_stack(uint64_t key, const struct python_frame *frames, uint32_t depth,
			     bool cut, const struct code_access *access)
{
	if (channel_knows(key))
		return key;
	for (uint32_t i = 0; i < depth; i++)
		if (!define_code(&frames[i], access))
			return 0;

	struct reservation reservation = channel_reserve(
		RECORD_STACK, sizeof(struct record_stack) + depth * sizeof(*frames));
	struct record_stack *stack = reservation.body;
	if (!stack)
		return 0;

	*stack = (struct record_stack){.key = key, .cut = cut};
	memcpy(stack->frames, frames, depth * sizeof(*frames));
	channel_commit(reservation);
	channel_remember(key);
	return key;
}

uint64_t stacks_intern(const struct python_frame *frames, uint32_t depth, bool cut,
		       const struct code_access *access)
{
	uint64_t key = channel_salt;

	for (uint32_t i = 0; i < depth; i++)
		key = hash_mix(key + frames[i].code,
			       (uint64_t)frames[i].tag << 32 | frames[i].offset);
	return define_stack((key + 2 * cut) | 1, frames, depth, cut, access);
}

static bool locate_directly(const struct python_frame *frame, struct python_code_spans *ret_spans)
{
	return python_locate_code(&interpreter.layout, NULL, frame->code, ret_spans);
}

static bool copy_directly(void *to, uint64_t address, size_t size_bytes)
{
	memcpy(to, (const void *)address, size_bytes);
	return true;
}

/* Its own frames keep their code objects alive, and cannot change while it is here. */
static __attribute__((noinline)) uint64_t intern_own(uint64_t thread_state, uint64_t key)
{
	static const struct code_access direct = {locate_directly, copy_directly};
	struct python_frame frames[PYTHON_DEPTH_LIMIT];
	enum python_walk_end end;
	uint32_t depth = python_walk(&interpreter.layout, NULL, thread_state, frames,
				     PYTHON_DEPTH_LIMIT, &end);

	if (!depth)
		return 0;

	bool cut = end != PYTHON_WALK_WHOLE;

	key = key == UNKNOWN_KEY ? stacks_intern(frames, depth, cut, &direct)
				 : define_stack(key, frames, depth, cut, &direct);
	if (!key)
		channel_count(LOST_STACKS, 1);
	return key;
}

uint64_t stacks_take_own(void)
{
	const char *state = interpreter.is_initialised() ? interpreter.this_thread_state() : NULL;
	if (!state)
		return 0;

	/*
	 * Finalisation frees the states of daemon threads, though not their frames, once it has
	 * cleared this flag. So the one word that a walk needs is copied, and trusted only if the
	 * flag is still set afterwards.
	 */
	uint64_t top = *(const volatile uint64_t *)(state + interpreter.layout.thread_frame);
	if (!interpreter.is_initialised())
		return 0;
	/* In 3.11 and 3.12, that of a thread without frames points back into the state. */
	if (interpreter.layout.has_cframe && top - (uint64_t)state < STATE_LIMIT_BYTES)
		return 0;

	uint64_t thread_state = (uint64_t)&top - interpreter.layout.thread_frame;
	uint64_t key = key_of_own(thread_state);

	return !key || channel_knows(key) ? key : intern_own(thread_state, key);
}
