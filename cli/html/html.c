// SPDX-License-Identifier: Apache-2.0
#include "cli/html/html.h"

#include <stdlib.h>
#include <string.h>

#include "cli/html/data.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EMBED(name, path)                                                                          \
	__asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection");   \
	extern const char name[] __attribute__((visibility("hidden")))
/* NOLINTEND(bugprone-macro-parentheses) */

EMBED(html_page, "cli/html/page.html");
EMBED(html_styles, "cli/html/page.css");
EMBED(html_scripts, "build/gen/page.js");

/* Only '<' can end a script element or open a comment in it, and JSON has it only in strings. */
static ssize_t write_escaped(void *out, const char *text, size_t size_bytes)
{
	for (size_t at = 0; at < size_bytes; at++) {
		if (text[at] == '<')
			fputs("\\u003c", out);
		else
			putc_unlocked(text[at], out);
	}
	return size_bytes;
}

/* Copies the page from @from up to @marker, and returns what follows that. */
static const char *copy_until(FILE *out, const char *from, const char *marker)
{
	const char *found = strstr(from, marker);

	fwrite(from, 1, found - from, out);
	return found + strlen(marker);
}

void html_write(FILE *out, const Gpusampd__Report *report, const struct catalog *catalog,
		const struct step_timelines *timelines)
{
	FILE *json = fopencookie(out, "w", (cookie_io_functions_t){.write = write_escaped});

	/* It fails only without memory, which ends the program everywhere else too. */
	if (!json)
		abort();

	const char *rest = copy_until(out, html_page, "/* STYLES */");
	fputs(html_styles, out);
	rest = copy_until(out, rest, "\"REPORT\"");
	data_write_report(json, report);
	fflush(json);
	rest = copy_until(out, rest, "\"DETAILS\"");
	data_write_details(json, report, catalog, timelines);
	fclose(json);
	rest = copy_until(out, rest, "/* SCRIPTS */");
	fputs(html_scripts, out);
	fputs(rest, out);
}
