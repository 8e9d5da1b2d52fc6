// SPDX-License-Identifier: Apache-2.0
#include "daemon/report/draft.h"

struct owned_report {
	Gpusampd__Report report; /* first, so that one pointer serves for both */
	VEC(void *) blocks;
};

Gpusampd__Report *draft_new_report(void)
{
	struct owned_report *owned = xcalloc(1, sizeof(*owned));

	gpusampd__report__init(&owned->report);
	return &owned->report;
}

void report_free(Gpusampd__Report *report)
{
	struct owned_report *owned = (struct owned_report *)report;
	if (!owned)
		return;

	vec_foreach(block, &owned->blocks)
		free(*block);
	vec_free(&owned->blocks);
	free(owned);
}

char *draft_keep(struct draft *draft, char *text)
{
	vec_push(&((struct owned_report *)draft->report)->blocks, text);
	return text;
}

void *draft_message(struct draft *draft, const ProtobufCMessageDescriptor *type)
{
	void *message = draft_keep(draft, xcalloc(1, type->sizeof_message));

	protobuf_c_message_init(type, message);
	return message;
}

void *draft_append(struct draft *draft, void *items, size_t *count, void *item)
{
	void ***array = items;

	if ((*count & (*count - 1)) == 0) {
		void *larger = draft_keep(draft, xcalloc(2 * *count + 1, sizeof(void *)));

		*array = *count ? memcpy(larger, *array, *count * sizeof(void *)) : larger;
	}
	return (*array)[(*count)++] = item;
}

char *draft_format(struct draft *draft, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	char *text = xvasprintf(format, args);
	va_end(args);
	return draft_keep(draft, text);
}

void draft_note(struct draft *draft, char *note)
{
	draft_append(draft, &draft->report->notes, &draft->report->n_notes, note);
}

struct keyed_row {
	int64_t key;
	size_t position;
	void *row;
};

static int by_key(const void *a, const void *b)
{
	const struct keyed_row *x = a, *y = b;

	return COMPARE(y->key, x->key) ?: COMPARE(x->position, y->position);
}

void draft_sort(void **rows, size_t count, size_t key_offset)
{
	AUTO_FREE struct keyed_row *keyed = xcalloc(count, sizeof(*keyed));

	for (size_t i = 0; i < count; i++)
		keyed[i] =
			(struct keyed_row){*(int64_t *)((char *)rows[i] + key_offset), i, rows[i]};
	qsort(keyed, count, sizeof(*keyed), by_key);
	for (size_t i = 0; i < count; i++)
		rows[i] = keyed[i].row;
}

char *draft_text(const struct draft *draft, uint32_t string)
{
	return draft->catalog->strings.items[string];
}

Gpusampd__Place draft_place(const struct draft *draft, uint32_t id)
{
	const struct frame *frame = &draft->catalog->frames.items[id];
	const char *source = catalog_source(draft->catalog, frame->file, frame->line);
	Gpusampd__Place place = GPUSAMPD__PLACE__INIT;

	place.file = draft_text(draft, frame->file);
	SET(&place, line, frame->line);
	place.function = !id			    ? "(no Python stack)"
			 : frame->kind == FRAME_CUT ? "(outer frames cut)"
						    : draft_text(draft, frame->function);
	place.source = source ? (char *)source + strspn(source, " \t") : NULL;
	return place;
}

Gpusampd__Place *draft_new_place(struct draft *draft, uint32_t frame)
{
	Gpusampd__Place *place = draft_message(draft, &gpusampd__place__descriptor);

	*place = draft_place(draft, frame);
	return place;
}

char *report_place_name(const char *file, int64_t line, const char *function)
{
	if (!file || !file[0])
		return xstrdup(function ?: "");

	const char *name = origin_module_path(file);
	if (name == file && file[0] == '/')
		name = strrchr(file, '/') + 1;
	return line ? xasprintf("%s:%lld", name, (long long)line) : xstrdup(name);
}

char *draft_place_name(struct draft *draft, uint32_t frame)
{
	Gpusampd__Place place = draft_place(draft, frame);

	return draft_keep(draft, report_place_name(place.file, place.line, place.function));
}

void draft_add_share(struct draft *draft, Gpusampd__Share ***shares, size_t *count,
		     const char *name, int64_t ns)
{
	if (ns <= 0)
		return;

	for (size_t i = 0; i < *count; i++) {
		if (strcmp((*shares)[i]->name, name) == 0) {
			(*shares)[i]->ns += ns;
			return;
		}
	}

	Gpusampd__Share *share = draft_append(draft, shares, count,
					      draft_message(draft, &gpusampd__share__descriptor));
	share->name = (char *)name;
	SET(share, ns, ns);
}
