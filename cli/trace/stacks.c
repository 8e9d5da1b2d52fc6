/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns each thread's spans into the stacks that it went through. Spans do not always nest: a
 * labelled region begins inside __enter__() and ends inside __exit__(). So a stack is simply the
 * spans that are open, in the order in which they began.
 */
#include <ctype.h>

#include "cli/trace/contents.h"
#include "daemon/base/text.h"

/* The share of its outermost spans' time that an autograd thread spends in backward nodes. */
#define AUTOGRAD_SHARE 0.75

struct open_span {
	const struct trace_span *span;
	uint32_t frame;
	/* These three take in the spans that are open around this one. */
	int64_t first_end_ns;
	uint32_t call_stack; /* a text */
	uint32_t stack;
};

struct builder {
	struct trace_contents *contents;
	struct catalog *catalog;
	struct map frames;	/* by a text, and whether it is Python's */
	struct map call_stacks; /* by a text */
	struct trace_thread *thread;
	VEC(struct open_span) open;
};

/* Splits "train.py(12): main". The file's name may have brackets of its own. */
static bool parse_function(struct catalog *catalog, const char *text, struct frame *frame)
{
	for (const char *at = strchr(text, '('); at; at = strchr(at + 1, '(')) {
		char *end;
		long line = strtol(at + 1, &end, 10);

		if (end > at + 1 && text_starts_with(end, "): ")) {
			frame->file = catalog_bytes(catalog, text, at - text);
			frame->function = catalog_string(catalog, end + 3);
			frame->line = line > 0 && line <= INT32_MAX ? line : 0;
			return true;
		}
	}
	return false;
}

/* "<built-in method item of Tensor object at 0x7f00>" loses the address, to stay one function. */
static uint32_t without_address(struct catalog *catalog, const char *text)
{
	const char *address = strstr(text, " at 0x");
	if (!address)
		return catalog_string(catalog, text);

	const char *rest = address + strlen(" at 0x");

	while (isxdigit((unsigned char)*rest))
		rest++;

	AUTO_FREE char *name = xasprintf("%.*s%s", (int)(address - text), text, rest);

	return catalog_string(catalog, name);
}

/* @kind is that of the frame if it turns out to have a file. */
static uint32_t python_frame(struct catalog *catalog, const char *text, enum frame_kind kind)
{
	struct frame frame = {.kind = kind};

	if (!parse_function(catalog, text, &frame)) {
		frame.kind = text_starts_with(text, "nn.Module: ") ? FRAME_OPERATOR : FRAME_BUILTIN;
		frame.function = without_address(catalog, text);
	}
	return catalog_frame(catalog, frame);
}

static uint32_t frame_of(struct builder *builder, const struct trace_span *span)
{
	uint64_t *frame = map_at(&builder->frames, map_key(span->name, span->is_python));
	if (*frame)
		return *frame;

	struct catalog *catalog = builder->catalog;
	const char *name = trace_text(builder->contents, span->name);

	if (span->is_python)
		return *frame = python_frame(catalog, name, FRAME_FUNCTION);
	return *frame = catalog_frame(catalog,
				      (struct frame){.function = catalog_string(catalog, name),
						     .kind = FRAME_OPERATOR});
}

/*
 * A "Call stack" argument lists frames from the innermost, with semicolons between them. Early
 * versions walked the interpreter's frames, and so give executing lines. The later ones, which give
 * the lines of definitions, end the list with a semicolon.
 */
static uint32_t parse_call_stack(struct builder *builder, const char *text)
{
	struct catalog *catalog = builder->catalog;
	AUTO_FREE char *frames = xstrdup(text);
	bool is_cut = strlen(text) + 4 >= CATALOG_STRING_LIMIT;
	enum frame_kind kind = is_cut || text_ends_with(text, ";") ? FRAME_FUNCTION : FRAME_PYTHON;
	uint32_t stack = 0;

	builder->contents->has_call_stacks = true;
	builder->contents->has_executing_lines |= kind == FRAME_PYTHON;
	for (char *separator = frames; separator;) {
		separator = strrchr(frames, ';');

		const char *frame = separator ? separator + 1 : frames;

		if (is_cut)
			stack = catalog_stack(
				catalog, 0,
				catalog_frame(catalog, (struct frame){.kind = FRAME_CUT}));
		else if (*frame)
			stack = catalog_stack(catalog, stack, python_frame(catalog, frame, kind));
		is_cut = false;
		if (separator)
			*separator = '\0';
	}
	return stack;
}

static uint32_t call_stack_of(struct builder *builder, uint32_t text)
{
	uint64_t *stack = map_at(&builder->call_stacks, text);

	if (!*stack && text)
		*stack = parse_call_stack(builder, trace_text(builder->contents, text));
	return *stack;
}

/* Works out the open span at @depth from those around it. */
static void derive(struct builder *builder, size_t depth)
{
	struct open_span *open = &builder->open.items[depth];
	struct open_span outer = depth ? open[-1] : (struct open_span){.first_end_ns = INT64_MAX};
	uint32_t own_call_stack = builder->thread->has_python ? 0 : open->span->call_stack;

	open->first_end_ns = MIN(open->span->end_ns, outer.first_end_ns);
	open->call_stack = own_call_stack ?: outer.call_stack;
	if (open->call_stack != outer.call_stack) {
		/* The operators around this one stay on the stack, above its Python frames. */
		outer.stack = call_stack_of(builder, open->call_stack);
		for (size_t i = 0; i < depth; i++)
			outer.stack = catalog_stack(builder->catalog, outer.stack,
						    builder->open.items[i].frame);
	}
	open->stack = catalog_stack(builder->catalog, outer.stack, open->frame);
}

static void note_change(struct builder *builder, int64_t time_ns)
{
	__auto_type changes = &builder->thread->changes;
	uint32_t stack = builder->open.count ? vec_last(&builder->open)->stack : 0;

	if (changes->count && vec_last(changes)->start_ns == time_ns)
		changes->count--;
	if (stack != (changes->count ? vec_last(changes)->stack : 0))
		vec_push(changes, (struct trace_change){time_ns, stack});
}

static void close_until(struct builder *builder, int64_t time_ns)
{
	__auto_type open = &builder->open;

	while (open->count && vec_last(open)->first_end_ns <= time_ns) {
		int64_t end_ns = vec_last(open)->first_end_ns;
		size_t kept = open->count - 1;

		while (kept && open->items[kept - 1].first_end_ns == end_ns)
			kept--;
		for (size_t i = kept; i < open->count; i++) {
			if (open->items[i].span->end_ns > end_ns) {
				open->items[kept] = open->items[i];
				derive(builder, kept++);
			}
		}
		open->count = kept;
		note_change(builder, end_ns);
	}
}

/* Outer spans first. */
static int compare_spans(const void *left, const void *right)
{
	const struct trace_span *a = left, *b = right;

	return COMPARE(a->start_ns, b->start_ns) ?: COMPARE(b->end_ns, a->end_ns) ?:
	       COMPARE(b->is_python, a->is_python) ?: COMPARE(a->id, b->id);
}

static void nest_spans(struct builder *builder, struct trace_thread *thread)
{
	builder->thread = thread;
	vec_foreach(span, &thread->spans) {
		close_until(builder, span->start_ns);
		if (builder->open.count >= CATALOG_DEPTH_LIMIT)
			continue;
		vec_push(&builder->open,
			 (struct open_span){.span = span, .frame = frame_of(builder, span)});
		derive(builder, builder->open.count - 1);
		note_change(builder, span->start_ns);
	}
	close_until(builder, INT64_MAX);
}

static bool is_backward_node(const char *name)
{
	return text_starts_with(name, "autograd::engine::evaluate_function") ||
	       text_starts_with(name, "torch::autograd::") || strstr(name, "Backward");
}

/* In older versions of PyTorch these threads have no name of their own. */
static bool runs_backward_for_others(const struct trace_contents *contents,
				     const struct trace_thread *thread)
{
	int64_t end_ns = INT64_MIN;
	double all_ns = 0, backward_ns = 0;

	if (thread->tid == thread->pid || thread->has_steps)
		return false;
	vec_foreach(span, &thread->spans) {
		if (span->is_python || span->start_ns < end_ns)
			continue;
		end_ns = span->end_ns;
		all_ns += span->end_ns - span->start_ns;
		if (is_backward_node(trace_text(contents, span->name)))
			backward_ns += span->end_ns - span->start_ns;
	}
	return backward_ns > AUTOGRAD_SHARE * all_ns;
}

void trace_build_stacks(struct trace_contents *contents, struct catalog *catalog)
{
	struct builder builder = {.contents = contents, .catalog = catalog};

	vec_foreach(thread, &contents->threads) {
		vec_sort(&thread->spans, compare_spans);
		if (runs_backward_for_others(contents, thread))
			catalog_mark_autograd(catalog, thread->id);
		nest_spans(&builder, thread);
		vec_free(&thread->spans);
	}
	vec_free(&builder.open);
	map_free(&builder.frames);
	map_free(&builder.call_stacks);
}

uint32_t trace_stack_at(const struct trace_thread *thread, int64_t time_ns)
{
	size_t low = 0, high = thread->changes.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (thread->changes.items[middle].start_ns <= time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? thread->changes.items[low - 1].stack : 0;
}
