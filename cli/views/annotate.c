// SPDX-License-Identifier: Apache-2.0
#include "cli/views/annotate.h"

#include "proto/messages.h"

#define JSON_SCHEMA 1

struct file {
	Gpusampd__AnnotatedFile message; /* first, so that one pointer serves for both */
	VEC(Gpusampd__Line *) lines;
	int64_t weight_ns;
	size_t position;
	int likeness;
	bool has_figures;
};

/* A report's strings are the catalog's own, so a path's address identifies the file. */
struct collection {
	VEC(struct file *) files;
	struct map by_path, by_place;
};

int64_t annotation_weight_ns(const Gpusampd__Line *line)
{
	return MAX(MAX(line->blocked_ns, line->device_ns),
		   MAX(line->caused_idle_ns, line->cuda_call_ns + line->cpu_ns + line->host_ns));
}

static struct file *file_at(struct collection *all, const char *path)
{
	uint64_t *number = map_at(&all->by_path, (uintptr_t)path);

	if (!*number) {
		struct file *file = xcalloc(1, sizeof(*file));

		gpusampd__annotated_file__init(&file->message);
		file->message.file = (char *)path;
		file->position = all->files.count;
		vec_push(&all->files, file);
		*number = all->files.count;
	}
	return all->files.items[*number - 1];
}

static Gpusampd__Line *line_at(struct collection *all, struct file *file, uint32_t line_number)
{
	uint64_t *number = map_at(&all->by_place, map_key(file->position, line_number));

	if (!*number) {
		Gpusampd__Line *line = xcalloc(1, sizeof(*line));

		gpusampd__line__init(line);
		line->has_line = true;
		line->line = line_number;
		vec_push(&file->lines, line);
		*number = file->lines.count;
	}
	return file->lines.items[*number - 1];
}

static void file_free(struct file *file)
{
	vec_foreach(line, &file->lines)
		free(*line);
	vec_free(&file->lines);
	free(file);
}

static void collect(struct collection *all, const Gpusampd__Report *report,
		    const struct catalog *catalog)
{
	rows_foreach(row, report, lines) {
		if (!row->file[0])
			continue;

		struct file *file = file_at(all, row->file);
		*line_at(all, file, row->line) = *row;
		file->weight_ns += annotation_weight_ns(row);
		file->has_figures = true;
	}
	vec_foreach(source, &catalog->sources)
		if (source->file)
			line_at(all, file_at(all, catalog_text(catalog, source->file)),
				source->line)
				->source = (char *)catalog_text(catalog, source->text);
}

/* How many whole components the two paths end with in common. The job's folder may not be ours. */
static int common_ending(const char *a, const char *b)
{
	size_t i = strlen(a), j = strlen(b);
	int count = 0;

	while (i && j && a[i - 1] == b[j - 1]) {
		i--;
		j--;
		count += a[i] != '/' && (!i || a[i - 1] == '/') && (!j || b[j - 1] == '/');
	}
	return count;
}

static int by_number(const void *a, const void *b)
{
	return COMPARE((*(Gpusampd__Line *const *)a)->line, (*(Gpusampd__Line *const *)b)->line);
}

static int heaviest_first(const void *left, const void *right)
{
	const struct file *a = *(struct file *const *)left, *b = *(struct file *const *)right;

	return COMPARE(b->weight_ns, a->weight_ns) ?: COMPARE(a->position, b->position);
}

Gpusampd__Annotation *annotation_new(const Gpusampd__Report *report, const struct catalog *catalog,
				     const char *wanted)
{
	Gpusampd__Annotation *annotation = xcalloc(1, sizeof(*annotation));
	struct collection all = {0};
	int best = 1;

	gpusampd__annotation__init(annotation);
	annotation->has_schema = annotation->has_covered_ns = true;
	annotation->schema = JSON_SCHEMA;
	annotation->level = report->level;
	annotation->covered_ns = report->covered_ns;

	collect(&all, report, catalog);
	vec_sort(&all.files, heaviest_first);
	vec_foreach(file, &all.files) {
		(*file)->likeness = wanted ? common_ending((*file)->message.file, wanted)
					   : (*file)->has_figures;
		best = MAX(best, (*file)->likeness);
	}

	annotation->files = xcalloc(all.files.count + 1, sizeof(*annotation->files));
	for (size_t i = 0; i < all.files.count; i++) {
		struct file *file = all.files.items[i];

		if (file->likeness < best) {
			file_free(file);
			continue;
		}
		vec_sort(&file->lines, by_number);
		file->message.lines = file->lines.items;
		file->message.n_lines = file->lines.count;
		annotation->files[annotation->n_files++] = &file->message;
	}
	vec_free(&all.files);
	map_free(&all.by_path);
	map_free(&all.by_place);
	return annotation;
}

void annotation_free(Gpusampd__Annotation *annotation)
{
	if (!annotation)
		return;

	rows_foreach(file, annotation, files)
		file_free((struct file *)file);
	free(annotation->files);
	free(annotation);
}
