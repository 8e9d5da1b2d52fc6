// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/border.h"

#include "daemon/base/text.h"

/* The line of a stack is its innermost frame of the highest rank. */
enum rank {
	RANK_NONE,
	RANK_OPERATOR,
	RANK_RUNTIME,
	RANK_GENERATED,
	RANK_LIBRARY,
	RANK_USER
};

enum role {
	ROLE_BACKWARD = 1 << 8, /* the low bits are those of enum inside */
	ROLE_OPTIMIZER = 1 << 9,
	ROLE_WRAPPER = 1 << 10,
	ROLE_CELL = 1 << 11,
	ROLE_ATEN = 1 << 12,
	ROLE_COMPILED_ENTRY = 1 << 13,
	ROLE_GRAPH_CALL = 1 << 14,
};

struct frame_facts {
	uint16_t roles;
	uint8_t rank;
};

struct border {
	const struct catalog *catalog;
	const struct origin_rules *rules;
	char *adopted;
	VEC(struct frame_facts) frames;
	VEC(struct meaning) stacks;
};

struct border *border_new(const struct catalog *catalog, const struct origin_rules *rules)
{
	struct border *border = xcalloc(1, sizeof(*border));

	border->catalog = catalog;
	border->rules = rules;
	return border;
}

void border_free(struct border *border)
{
	if (!border)
		return;

	vec_free(&border->frames);
	vec_free(&border->stacks);
	free(border->adopted);
	free(border);
}

static bool same_package(const char *a, const char *b)
{
	size_t length = strcspn(a, "/");

	return length == strcspn(b, "/") && strncmp(a, b, length) == 0;
}

static const char *module_of(const struct border *border, uint32_t frame)
{
	return origin_module_path(
		catalog_text(border->catalog, border->catalog->frames.items[frame].file));
}

static uint16_t python_roles(const char *path, const char *qualified_name)
{
	static const struct {
		const char *file, *function; /* a part of the path; the name, or NULL for any */
		uint16_t roles;
	} known[] = {
		{"torch/_tensor.py", "backward", ROLE_BACKWARD},
		{"torch/autograd/__init__.py", "backward", ROLE_BACKWARD},
		{"torch/autograd/__init__.py", "grad", ROLE_BACKWARD},
		{"torch/autograd/graph.py", "_engine_run_backward", ROLE_BACKWARD},
		{"torch/optim/optimizer.py", "wrapper", ROLE_OPTIMIZER},
		{"torch/utils/data/", NULL, INSIDE_LOADER},
		{"torch/utils/data/dataloader.py", "_get_data", INSIDE_WORKER_WAIT},
		{"torch/_tensor_str.py", NULL, INSIDE_PRINTING},
		{"torch/_dynamo/convert_frame.py", NULL, INSIDE_COMPILER},
		{"torch/_dynamo/convert_frame.py", "_compile", INSIDE_COMPILATION},
		{"torch/_dynamo/eval_frame.py", "compile_wrapper",
		 ROLE_COMPILED_ENTRY | ROLE_WRAPPER},
		{"torch/_dynamo/eval_frame.py", "_fn", ROLE_GRAPH_CALL | ROLE_WRAPPER},
		{"torch/_inductor/compile_fx.py", NULL, INSIDE_COMPILER},
		{"triton/compiler/compiler.py", "compile", INSIDE_COMPILER},
		{"<frozen importlib._bootstrap>", NULL, INSIDE_IMPORT},
		{"ipykernel/kernelapp.py", "start", INSIDE_PROMPT},
		{"IPython/terminal/", "prompt_for_code", INSIDE_PROMPT},
		{"_pyrepl/", "multiline_input", INSIDE_PROMPT},
		{"IPython/core/interactiveshell.py", "run_code", ROLE_CELL},
		{"torch/nn/modules/module.py", "_wrapped_call_impl", ROLE_WRAPPER},
		{"torch/nn/modules/module.py", "_call_impl", ROLE_WRAPPER},
		{"torch/utils/_contextlib.py", NULL, ROLE_WRAPPER},
		{"", "wrapper", ROLE_WRAPPER},
		{"", "wrapped", ROLE_WRAPPER},
		{"", "inner", ROLE_WRAPPER},
		{"", "_use_grad", ROLE_WRAPPER},
		{"", "_no_grad_wrapper", ROLE_WRAPPER},
	};
	const char *dot = strrchr(qualified_name, '.');
	const char *name = dot ? dot + 1 : qualified_name;
	uint16_t roles = 0;

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if ((!known[i].function || !strcmp(name, known[i].function)) &&
		    strstr(path, known[i].file))
			roles |= known[i].roles;
	/* Importing a module is not doing what its functions do. */
	if (!strcmp(name, "<module>"))
		roles &= INSIDE_IMPORT;
	/* Older releases call both wrappers _fn. */
	if (roles & ROLE_GRAPH_CALL && strstr(qualified_name, "_TorchDynamoContext"))
		roles ^= ROLE_GRAPH_CALL | ROLE_COMPILED_ENTRY;
	return roles;
}

static struct frame_facts operator_facts(const char *name)
{
	if (text_starts_with(name, "aten::"))
		return (struct frame_facts){ROLE_ATEN, RANK_OPERATOR};
	if (text_starts_with(name, "enumerate(DataLoader)"))
		return (struct frame_facts){INSIDE_LOADER, RANK_OPERATOR};
	if (text_starts_with(name, "Optimizer.step#"))
		return (struct frame_facts){ROLE_OPTIMIZER | ROLE_WRAPPER, RANK_OPERATOR};
	return (struct frame_facts){text_starts_with(name, "nn.Module") ? ROLE_WRAPPER : 0,
				    RANK_OPERATOR};
}

static struct frame_facts examine_frame(const struct border *border, uint32_t id)
{
	static const uint8_t ranks[] = {
		[ORIGIN_USER] = RANK_USER,	     [ORIGIN_LIBRARY] = RANK_LIBRARY,
		[ORIGIN_GENERATED] = RANK_GENERATED, [ORIGIN_TORCH] = RANK_RUNTIME,
		[ORIGIN_STDLIB] = RANK_RUNTIME,
	};
	const struct frame *frame = &border->catalog->frames.items[id];
	const char *path = catalog_text(border->catalog, frame->file);
	const char *function = catalog_text(border->catalog, frame->function);

	if (frame->kind == FRAME_OPERATOR)
		return operator_facts(function);
	if (id == 0 || (frame->kind != FRAME_PYTHON && frame->kind != FRAME_FUNCTION))
		return (struct frame_facts){0};

	enum origin origin = origin_of(border->rules, path);
	if (origin == ORIGIN_LIBRARY && border->adopted &&
	    same_package(border->adopted, origin_module_path(path)))
		origin = ORIGIN_USER;
	return (struct frame_facts){python_roles(path, function) |
					    (origin == ORIGIN_TORCH ? INSIDE_TORCH : 0),
				    ranks[origin]};
}

static struct frame_facts facts_of(struct border *border, uint32_t frame)
{
	while (border->frames.count <= frame)
		vec_push(&border->frames, examine_frame(border, border->frames.count));
	return border->frames.items[frame];
}

static struct meaning extend(struct border *border, struct meaning meaning, uint32_t stack)
{
	uint32_t frame = border->catalog->stacks.items[stack].frame;
	struct frame_facts facts = facts_of(border, frame);

	/* Without Python frames, the outermost operator is the nearest thing to a line. */
	if (facts.rank > meaning.rank ||
	    (facts.rank == meaning.rank && facts.rank > RANK_OPERATOR)) {
		meaning.rank = facts.rank;
		meaning.line = frame;
		meaning.line_stack = stack;
		meaning.via = meaning.operator_name = 0;
		meaning.is_user_line = facts.rank == RANK_USER;
	} else if (meaning.line &&
		   (!meaning.via || facts_of(border, meaning.via).roles & ROLE_WRAPPER)) {
		meaning.via = frame;
	}

	/* Dynamo's bytecode keeps the function's file, but calls its graph from no real line of it.
	 */
	if (facts.roles & ROLE_COMPILED_ENTRY && !meaning.compiled_call)
		meaning.compiled_call = meaning.line_stack;
	if (facts.roles & ROLE_GRAPH_CALL && meaning.compiled_call &&
	    meaning.line_stack == border->catalog->stacks.items[stack].parent) {
		struct meaning caller = border->stacks.items[meaning.compiled_call];

		meaning.via = meaning.line;
		meaning.line = caller.line;
		meaning.line_stack = caller.line_stack;
		meaning.rank = caller.rank;
		meaning.is_user_line = caller.is_user_line;
	}

	if (facts.rank > RANK_OPERATOR)
		meaning.inside &= ~INSIDE_TORCH;
	/* A script that does its work as it is imported has finished starting up. */
	if (facts.rank == RANK_USER)
		meaning.inside &= ~INSIDE_IMPORT;
	if (facts.roles & ROLE_CELL)
		meaning.inside &= ~INSIDE_PROMPT;
	meaning.inside |= facts.roles;

	if (facts.roles & ROLE_BACKWARD && !meaning.backward)
		meaning.backward = stack;
	if (facts.roles & ROLE_OPTIMIZER && !meaning.optimizer)
		meaning.optimizer = stack;
	if (facts.roles & ROLE_ATEN && !meaning.operator_name)
		meaning.operator_name = border->catalog->frames.items[frame].function;
	return meaning;
}

struct meaning border_meaning(struct border *border, uint32_t stack)
{
	for (uint32_t next = border->stacks.count; next <= stack; next++) {
		uint32_t parent = border->catalog->stacks.items[next].parent;

		vec_push(&border->stacks, next ? extend(border, border->stacks.items[parent], next)
					       : (struct meaning){0});
	}
	return border->stacks.items[stack];
}

bool border_is_user(struct border *border, uint32_t frame)
{
	return facts_of(border, frame).rank == RANK_USER;
}

const char *border_adopt_loop(struct border *border, uint32_t loop_stack)
{
	uint32_t frame = border->catalog->stacks.items[loop_stack].frame;

	if (border->adopted || facts_of(border, frame).rank != RANK_LIBRARY ||
	    !border_meaning(border, loop_stack).is_user_line)
		return border->adopted;

	/* A folder that --library named is no package, and stays where the user put it. */
	const char *module = module_of(border, frame);
	if (module[0] == '/')
		return NULL;

	border->adopted = xasprintf("%.*s", (int)strcspn(module, "/"), module);
	border->frames.count = border->stacks.count = 0;
	return border->adopted;
}

size_t border_candidates(struct border *border, uint32_t stack, uint32_t frames[BORDER_CANDIDATES])
{
	struct meaning meaning = border_meaning(border, stack);
	size_t count = 0;

	if (!meaning.line)
		return 0;

	frames[count++] = meaning.line;
	for (; stack != meaning.line_stack; stack = border->catalog->stacks.items[stack].parent) {
		uint32_t frame = border->catalog->stacks.items[stack].frame;
		bool is_new_library = facts_of(border, frame).rank == RANK_LIBRARY;

		for (size_t i = 1; i < count && is_new_library; i++)
			is_new_library = !same_package(module_of(border, frame),
						       module_of(border, frames[i]));
		if (!is_new_library)
			continue;
		/* The loop is more likely in an outer library, so those replace the inner ones. */
		if (count == BORDER_CANDIDATES)
			memmove(frames + 1, frames + 2, (--count - 1) * sizeof(*frames));
		frames[count++] = frame;
	}
	return count;
}
