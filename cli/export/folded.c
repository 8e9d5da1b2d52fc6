// SPDX-License-Identifier: Apache-2.0
#include "cli/export/folded.h"

#include "daemon/base/text.h"
#include "daemon/report/report.h"
#include "proto/messages.h"

/* The format has no escapes, so a semicolon becomes its full-width twin. */
static void put_text(FILE *out, const char *text)
{
	while (*text) {
		int length = strcspn(text, ";");

		text_printf(out, "%.*s%s", length, text, text[length] ? "\uff1b" : "");
		text += length + (text[length] != '\0');
	}
}

/* Frames are named as py-spy names them. */
static void put_frame(FILE *out, const Gpusampd__Line *row)
{
	put_text(out, row->function);
	if (!row->file[0])
		return;

	fputs(" (", out);
	put_text(out, origin_module_path(row->file));
	fprintf(out, ":%lld)", (long long)row->line);
}

void folded_write(FILE *out, const Gpusampd__Report *report, const struct measure *measure)
{
	VEC(const Gpusampd__Line *) path = {0};

	rows_foreach(row, report, stacks) {
		path.count = MIN(path.count, (size_t)row->depth);
		vec_push(&path, row);
		if (measure_value(measure, row) <= 0)
			continue;

		vec_foreach(frame, &path) {
			if (frame != path.items)
				fputc(';', out);
			put_frame(out, *frame);
		}
		fprintf(out, " %lld\n", (long long)measure_value(measure, row));
	}
	vec_free(&path);
}
