// SPDX-License-Identifier: Apache-2.0
/* Protobuf messages that follow each other merge, so the profile is written a piece at a time. */
#include "cli/export/pprof.h"

#include <pprof.pb-c.h>
#include <time.h>
#define ZLIB_CONST
#include <zlib.h>

#include "cli/export/measure.h"
#include "daemon/base/clock.h"
#include "daemon/report/report.h"
#include "proto/messages.h"

#define GZIP_WINDOW_BITS (15 + 16)
#define MAPPING_ID 1

/* The lines of a path from the root, and what is charged to the last of them. */
struct path_node {
	const Gpusampd__Line *row;
	uint64_t location; /* 0 until a sample needs it */
	int64_t values[MEASURES];
};

struct writer {
	ProtobufCBuffer buffer;
	FILE *out;
	z_stream gzip;
	struct pprof_options options;
	/* Its strings are pprof's table; its frames number the functions and the locations. */
	struct catalog *names;
	VEC(const struct measure *) measures;
	VEC(struct path_node) path;
	VEC(uint64_t) locations;
};

static void compress_bytes(struct writer *writer, const uint8_t *bytes, size_t size_bytes,
			   int flush)
{
	uint8_t block[16384];

	writer->gzip.next_in = bytes;
	writer->gzip.avail_in = size_bytes;
	do {
		writer->gzip.next_out = block;
		writer->gzip.avail_out = sizeof(block);
		deflate(&writer->gzip, flush);
		fwrite(block, 1, sizeof(block) - writer->gzip.avail_out, writer->out);
	} while (writer->gzip.avail_out == 0);
}

static void append(ProtobufCBuffer *buffer, size_t size_bytes, const uint8_t *bytes)
{
	compress_bytes(CONTAINER_OF(buffer, struct writer, buffer), bytes, size_bytes, Z_NO_FLUSH);
}

/* Writes one item of a repeated field of the profile. */
#define PUT_ITEM(writer, field, item)                                                              \
	do {                                                                                       \
		Pprof__Profile piece_ = PPROF__PROFILE__INIT;                                      \
		__typeof__(*piece_.field) item_ = (item);                                          \
		piece_.field = &item_;                                                             \
		piece_.n_##field = 1;                                                              \
		pprof__profile__pack_to_buffer(&piece_, &(writer)->buffer);                        \
	} while (0)

static uint32_t function_of(struct writer *writer, const Gpusampd__Line *row)
{
	AUTO_FREE char *place = report_place_name(row->file, row->line, "");
	AUTO_FREE char *name = writer->options.lines_in_names && place[0]
				       ? xasprintf("%s (%s)", row->function, place)
				       : xstrdup(row->function);
	struct frame frame = {catalog_string(writer->names, row->file),
			      catalog_string(writer->names, name), 0, FRAME_FUNCTION};
	size_t known = writer->names->frames.count;
	Pprof__Function function = PPROF__FUNCTION__INIT;

	/* pprof takes "<module>" for C++ and erases it if a system name is given too. */
	function.id = catalog_frame(writer->names, frame);
	function.name = frame.function;
	function.filename = frame.file;
	if (function.id >= known)
		PUT_ITEM(writer, function, &function);
	return function.id;
}

static uint32_t location_of(struct writer *writer, const Gpusampd__Line *row)
{
	Pprof__Line line = PPROF__LINE__INIT, *lines = &line;
	Pprof__Location location = PPROF__LOCATION__INIT;

	line.function_id = function_of(writer, row);
	line.line = row->line;

	struct frame frame = writer->names->frames.items[line.function_id];
	size_t known = writer->names->frames.count;
	frame.line = row->line;
	frame.kind = FRAME_PYTHON;
	location.id = catalog_frame(writer->names, frame);
	location.mapping_id = MAPPING_ID;
	location.line = &lines;
	location.n_line = 1;
	if (location.id >= known)
		PUT_ITEM(writer, location, &location);
	return location.id;
}

static void put_sample(struct writer *writer)
{
	Pprof__Sample sample = PPROF__SAMPLE__INIT;
	bool is_empty = true;

	sample.value = vec_last(&writer->path)->values;
	sample.n_value = writer->measures.count;
	for (size_t i = 0; i < sample.n_value; i++)
		is_empty &= !sample.value[i];
	if (is_empty)
		return;

	writer->locations.count = 0;
	for (size_t i = writer->path.count; i > 0; i--) {
		struct path_node *node = &writer->path.items[i - 1];

		node->location = node->location ?: location_of(writer, node->row);
		vec_push(&writer->locations, node->location);
	}
	sample.location_id = writer->locations.items;
	sample.n_location_id = writer->locations.count;
	PUT_ITEM(writer, sample, &sample);
}

static void leave_to(struct writer *writer, size_t depth)
{
	for (; writer->path.count > depth; writer->path.count--)
		put_sample(writer);
}

static void put_samples(struct writer *writer, const Gpusampd__Report *report)
{
	rows_foreach(row, report, stacks) {
		leave_to(writer, row->depth);
		vec_push(&writer->path, (struct path_node){.row = row});

		size_t last = writer->path.count - 1;
		size_t owner =
			writer->options.full_stacks ? last : MIN((size_t)row->line_depth, last);
		for (size_t i = 0; i < writer->measures.count; i++)
			writer->path.items[owner].values[i] +=
				measure_value(writer->measures.items[i], row);
	}
	leave_to(writer, 0);
}

static void put_sample_types(struct writer *writer, const Gpusampd__Report *report,
			     const struct measure *first)
{
	for (const struct measure *measure = measures; measure < measures + MEASURES; measure++) {
		Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;

		/* A profile with no type at all is invalid. */
		if (measure != first && !measure_is_known(measure, report))
			continue;
		type.type = catalog_string(writer->names, measure->name);
		type.unit =
			catalog_string(writer->names, measure->is_time ? "nanoseconds" : "count");
		PUT_ITEM(writer, sample_type, &type);
		vec_push(&writer->measures, measure);
	}
}

/* Says that the names are final, or pprof would look for a binary to take them from. */
static void put_mapping(struct writer *writer, const Gpusampd__Report *report)
{
	Pprof__Mapping mapping = PPROF__MAPPING__INIT;

	mapping.id = MAPPING_ID;
	if (report->n_processes)
		mapping.filename = catalog_string(writer->names, report->processes[0]->program);
	mapping.has_functions = mapping.has_filenames = mapping.has_line_numbers = true;
	PUT_ITEM(writer, mapping, &mapping);
}

static void put_comments(struct writer *writer, const Gpusampd__Report *report)
{
	AUTO_FREE char *verdict = xasprintf("Level %s, verdict %s: %s.", report->level,
					    report->verdict, report->verdict_reason);

	PUT_ITEM(writer, comment, catalog_string(writer->names, verdict));
	if (measure_is_known(measure_find("cpu"), report))
		PUT_ITEM(writer, comment, catalog_string(writer->names, "CPU time is sampled."));
	for (size_t i = 0; i < report->n_notes; i++)
		PUT_ITEM(writer, comment, catalog_string(writer->names, report->notes[i]));
}

static int64_t start_ns_of(const Gpusampd__Report *report)
{
	struct tm parts = {0};
	const char *rest = strptime(report->start_time, "%Y-%m-%dT%H:%M:%S.", &parts);

	return rest ? timegm(&parts) * SECOND + strtoll(rest, NULL, 10) : 0;
}

static void put_ending(struct writer *writer, const Gpusampd__Report *report,
		       const struct measure *first)
{
	Pprof__Profile profile = PPROF__PROFILE__INIT;
	Pprof__ValueType period = PPROF__VALUE_TYPE__INIT;

	period.type = catalog_string(writer->names, "time");
	period.unit = catalog_string(writer->names, "nanoseconds");
	profile.period_type = &period;
	profile.period = 1;
	profile.time_nanos = start_ns_of(report);
	profile.duration_nanos = report->duration_ns;
	profile.default_sample_type = catalog_string(writer->names, first->name);
	profile.string_table = writer->names->strings.items;
	profile.n_string_table = writer->names->strings.count;
	pprof__profile__pack_to_buffer(&profile, &writer->buffer);
}

void pprof_write(FILE *out, const Gpusampd__Report *report, const struct pprof_options *options)
{
	AUTO(catalog_free) struct catalog *names = catalog_new();
	struct writer writer = {.buffer = {append}, .out = out, .names = names};

	if (options)
		writer.options = *options;
	/* It fails only without memory, which ends the program everywhere else too. */
	if (deflateInit2(&writer.gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, 8,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		abort();

	const struct measure *first = measure_find(writer.options.measure ?: "");
	if (!first || !measure_is_known(first, report))
		first = measure_default(report);

	put_sample_types(&writer, report, first);
	put_mapping(&writer, report);
	put_samples(&writer, report);
	put_comments(&writer, report);
	put_ending(&writer, report, first);
	compress_bytes(&writer, NULL, 0, Z_FINISH);

	deflateEnd(&writer.gzip);
	vec_free(&writer.measures);
	vec_free(&writer.path);
	vec_free(&writer.locations);
}
