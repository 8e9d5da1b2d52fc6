// SPDX-License-Identifier: Apache-2.0
/* The report's two call trees: the user's lines with inclusive figures, and every stack. */
#include "daemon/report/draft.h"

struct node {
	uint32_t parent, frame, line_depth;
	uint32_t first_child, next; /* node 0 is the root, and ends a list */
	struct figures own, inclusive;
};

struct tree {
	VEC(struct node) nodes;
	struct map by_frame, by_stack;
	bool user_lines_only;
};

static uint32_t child_of(struct tree *tree, uint32_t parent, uint32_t frame)
{
	uint64_t *id = map_at(&tree->by_frame, map_key(parent, frame));

	if (!*id) {
		*id = tree->nodes.count;
		vec_push(&tree->nodes, (struct node){.parent = parent, .frame = frame});
	}
	return *id;
}

static uint32_t node_of(struct draft *draft, struct tree *tree, uint32_t stack)
{
	uint32_t id = map_get(&tree->by_stack, stack);
	if (id || !stack)
		return id;

	const struct stack *top = &draft->catalog->stacks.items[stack];
	id = node_of(draft, tree, top->parent);
	if (!tree->user_lines_only || border_is_user(draft->border, top->frame) ||
	    catalog_top(draft->catalog, stack)->kind == FRAME_CUT)
		id = child_of(tree, id, top->frame);
	return *map_at(&tree->by_stack, stack) = id;
}

static int64_t weight_of(const struct node *node)
{
	return node->inclusive.wall_ns ?: node->inclusive.device_ns;
}

static int lightest_first(const void *a, const void *b, void *nodes)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

	return COMPARE(weight_of((struct node *)nodes + x), weight_of((struct node *)nodes + y))
		       ?: COMPARE(y, x);
}

static void grow(struct draft *draft, struct tree *tree)
{
	vec_push(&tree->nodes, (struct node){0});
	vec_foreach(stack, &draft->stacks) {
		uint32_t id = node_of(draft, tree, *stack);

		if (!id)
			id = child_of(tree, 0, border_meaning(draft->border, *stack).line);
		tree->nodes.items[id].line_depth =
			draft->catalog->stacks
				.items[border_meaning(draft->border, *stack).line_stack]
				.depth;
		figures_add(&tree->nodes.items[id].own, figures_of(draft, *stack));
	}

	struct node *nodes = tree->nodes.items;
	AUTO_FREE uint32_t *order = xcalloc(tree->nodes.count, sizeof(*order));
	for (uint32_t id = tree->nodes.count - 1; id; id--) {
		figures_add(&nodes[id].inclusive, &nodes[id].own);
		figures_add(&nodes[nodes[id].parent].inclusive, &nodes[id].inclusive);
		order[id - 1] = id;
	}
	qsort_r(order, tree->nodes.count - 1, sizeof(*order), lightest_first, nodes);
	for (size_t i = 0; i + 1 < tree->nodes.count; i++) {
		nodes[order[i]].next = nodes[nodes[order[i]].parent].first_child;
		nodes[nodes[order[i]].parent].first_child = order[i];
	}
}

static void write_children(struct draft *draft, const struct tree *tree, uint32_t parent,
			   int64_t depth)
{
	for (uint32_t id = tree->nodes.items[parent].first_child; id;
	     id = tree->nodes.items[id].next) {
		const struct node *node = &tree->nodes.items[id];
		if (!weight_of(node) && !node->inclusive.launches &&
		    !node->inclusive.caused_idle_ns && !node->inclusive.waits)
			continue;

		Gpusampd__Line *row = tree->user_lines_only
					      ? APPEND(draft, draft->report, tree, line)
					      : APPEND(draft, draft->report, stacks, line);
		SET_PLACE(draft, row, node->frame);
		SET(row, depth, depth);
		if (!tree->user_lines_only)
			SET(row, line_depth, node->line_depth ? node->line_depth - 1 : depth);
		SET(row, is_user_code, border_is_user(draft->border, node->frame));
		figures_write(draft, tree->user_lines_only ? &node->inclusive : &node->own, row);
		write_children(draft, tree, id, depth + 1);
	}
}

static void add(struct draft *draft, bool user_lines_only)
{
	struct tree tree = {.user_lines_only = user_lines_only};

	grow(draft, &tree);
	write_children(draft, &tree, 0, 0);
	vec_free(&tree.nodes);
	map_free(&tree.by_frame);
	map_free(&tree.by_stack);
}

void add_tree(struct draft *draft)
{
	add(draft, true);
}

void add_stacks(struct draft *draft)
{
	add(draft, false);
}
