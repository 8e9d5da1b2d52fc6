/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/unwind.h"

#include "daemon/base/clock.h"
#include "daemon/base/map.h"
#include "daemon/base/text.h"
#include "daemon/sampler/cfi.h"

#define RULE_LIMIT 32768
#define REREAD_NS (250 * MILLISECOND)
#define GUESS_LIMIT 24

struct unwinder {
	const struct target *target;
	struct maps *maps;
	int64_t read_ns;
	struct map rules; /* by address: the bytes of a struct cfi_rule */
};

struct position {
	uint64_t ip, sp, frame_pointer;
};

struct walk {
	struct unwinder *unwinder;
	const struct native_stack *stack;
	uint64_t stop_start, stop_end;
	struct native_frames *frames;
};

_Static_assert(sizeof(struct cfi_rule) == sizeof(uint64_t), "kept as a map's value");

struct unwinder *unwinder_new(const struct target *target)
{
	struct unwinder *unwinder = xcalloc(1, sizeof(*unwinder));

	unwinder->target = target;
	return unwinder;
}

void unwinder_forget(struct unwinder *unwinder)
{
	maps_free(MOVE(unwinder->maps));
	map_free(&unwinder->rules);
	unwinder->read_ns = 0;
}

void unwinder_free(struct unwinder *unwinder)
{
	if (unwinder)
		unwinder_forget(unwinder);
	free(unwinder);
}

static const struct mapping *known_code(const struct unwinder *unwinder, uint64_t ip)
{
	const struct mapping *mapping = unwinder->maps ? maps_at(unwinder->maps, ip) : NULL;

	return mapping && mapping->executable ? mapping : NULL;
}

/* For an address that a thread really ran at. If we know no code there, more has been loaded. */
static const struct mapping *running_code(struct unwinder *unwinder, uint64_t ip)
{
	const struct mapping *mapping = known_code(unwinder, ip);
	struct maps *maps;

	if (mapping || monotonic_ns() - unwinder->read_ns < REREAD_NS)
		return mapping;
	unwinder->read_ns = monotonic_ns();
	if (maps_read(unwinder->target, &maps, NULL))
		return NULL;
	maps_free(unwinder->maps);
	unwinder->maps = maps;
	return known_code(unwinder, ip);
}

const struct mapping *unwinder_image(struct unwinder *unwinder, uint64_t ip)
{
	const struct mapping *code = known_code(unwinder, ip);

	if (!code || !code->inode)
		return code && !strcmp(code->path, "[vdso]") ? code : NULL;
	for (size_t n = code - unwinder->maps->mappings.items + 1; n--;) {
		const struct mapping *first = &unwinder->maps->mappings.items[n];

		if (!first->offset && mapping_same_file(first, code))
			return first;
	}
	return NULL;
}

bool unwinder_in_driver(struct unwinder *unwinder, uint64_t ip)
{
	const struct mapping *code = running_code(unwinder, ip);
	const char *name = code ? mapping_name(code) : "";

	return text_starts_with(name, "libcuda.so") || text_starts_with(name, "libcudart") ||
	       text_starts_with(name, "libcupti");
}

static struct cfi_rule find_rule(struct unwinder *unwinder, uint64_t ip)
{
	uint64_t kept = map_get(&unwinder->rules, ip);
	struct cfi_rule rule = {0};

	if (kept) {
		memcpy(&rule, &kept, sizeof(rule));
		return rule;
	}

	const struct mapping *image = unwinder_image(unwinder, ip);

	if (!image)
		return rule;
	rule = cfi_find(unwinder->target, image->start, ip);
	if (rule.base == CFI_UNKNOWN)
		rule.base_offset = 1; /* so that this too is kept */
	if (map_count(&unwinder->rules) >= RULE_LIMIT)
		map_clear(&unwinder->rules);
	memcpy(map_at(&unwinder->rules, ip), &rule, sizeof(rule));
	return rule;
}

static uint64_t stack_word(const struct native_stack *stack, uint64_t address)
{
	uint64_t offset = address - stack->start;

	return offset < stack->size_bytes && offset % 8 == 0 ? stack->words[offset / 8] : 0;
}

/* Moves @at to the caller. The address is one less than the return address: in the call itself. */
static bool step(const struct native_stack *stack, struct cfi_rule rule, struct position *at)
{
	uint64_t base = (rule.base == CFI_SP ? at->sp : at->frame_pointer) + rule.base_offset;

	if (rule.base == CFI_AT_FRAME_POINTER)
		base = stack_word(stack, base);
	if (rule.base == CFI_UNKNOWN || base <= at->sp || !stack_word(stack, base - 8))
		return false;
	if (rule.saved != CFI_UNCHANGED)
		at->frame_pointer =
			stack_word(stack, (rule.saved == CFI_FROM_BASE ? base : at->frame_pointer) +
						  rule.saved_offset);
	at->ip = stack_word(stack, base - 8) - 1;
	at->sp = base;
	return true;
}

/* Adds frames for as long as the tables lead on, and leaves @at in the last one. */
static bool follow(const struct walk *walk, struct position *at)
{
	struct native_frames *frames = walk->frames;

	while (frames->count < NATIVE_DEPTH_LIMIT) {
		if (at->ip >= walk->stop_start && at->ip < walk->stop_end)
			return true;

		struct cfi_rule rule = find_rule(walk->unwinder, at->ip);
		__auto_type frame = &frames->items[frames->count++];

		frame->ip = at->ip;
		frame->entry_sp = 0;
		if (rule.base == CFI_OUTERMOST)
			return true;
		if (!step(walk->stack, rule, at))
			return false;
		frame->entry_sp = at->sp - 8;
	}
	return false;
}

/*
 * Generated and hand-written kernels have no tables. Their return address is somewhere above, among
 * stale ones, so a guess counts only if several frames lead from it all the way out.
 */
static bool guess_past(const struct walk *walk, struct position stuck)
{
	const struct native_stack *stack = walk->stack;
	size_t known = walk->frames->count;
	int guesses = 0;

	for (uint64_t sp = stuck.sp; sp - stack->start < stack->size_bytes && guesses < GUESS_LIMIT;
	     sp += 8) {
		struct position at = {stack_word(stack, sp) - 1, sp + 8, stuck.frame_pointer};

		if (!known_code(walk->unwinder, at.ip))
			continue;
		guesses++;
		if (follow(walk, &at) && walk->frames->count >= known + 4)
			return true;
		walk->frames->count = known;
	}
	return false;
}

void unwind(struct unwinder *unwinder, const struct native_stack *stack, uint64_t stop_start,
	    uint64_t stop_end, struct native_frames *ret_frames)
{
	const struct walk walk = {unwinder, stack, stop_start, stop_end, ret_frames};
	struct position at = {stack->ip, stack->sp, stack->frame_pointer};

	running_code(unwinder, stack->ip);
	ret_frames->count = 0;
	ret_frames->whole = follow(&walk, &at);
	if (!ret_frames->whole && find_rule(unwinder, at.ip).base == CFI_UNKNOWN) {
		running_code(unwinder, at.ip);
		ret_frames->whole = guess_past(&walk, at);
	}
}
