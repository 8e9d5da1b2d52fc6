// SPDX-License-Identifier: Apache-2.0
#include "cli/views/page.h"

#include <string.h>
#include <sys/ioctl.h>

#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"

#define PROSE_WIDTH 100
#define LEAST_WIDTH 60

struct page page_open(FILE *out)
{
	struct page page = {out, PROSE_WIDTH, isatty(fileno(out)), false};
	const char *no_color = getenv("NO_COLOR"), *terminal = getenv("TERM");
	struct winsize size;

	if (page.is_terminal && ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col)
		page.width = MAX(size.ws_col, LEAST_WIDTH);
	page.has_bold = page.is_terminal && !(no_color && *no_color) && terminal &&
			strcmp(terminal, "dumb") != 0;
	return page;
}

/* The bytes of the first @count characters of @text, which is valid UTF-8. */
static size_t prefix_bytes(const char *text, int count)
{
	size_t at = 0;

	for (; text[at]; at++)
		if ((text[at] & 0xc0) != 0x80 && count-- == 0)
			break;
	return at;
}

static PRINTF_LIKE(2, 0) void put_fitted(const struct page *page, const char *format, va_list args)
{
	AUTO_FREE char *text = xvasprintf(format, args);

	text_make_printable(text);
	for (size_t end = strlen(text); end && text[end - 1] == ' ';)
		text[--end] = '\0';
	if (page->is_terminal && text[prefix_bytes(text, page->width)])
		fprintf(page->out, "%.*s...", (int)prefix_bytes(text, page->width - 3), text);
	else
		fputs(text, page->out);
}

void page_line(const struct page *page, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	put_fitted(page, format, args);
	va_end(args);
	fputc('\n', page->out);
}

void page_heading(const struct page *page, const char *format, ...)
{
	fputs(page->has_bold ? "\n\033[1m" : "\n", page->out);

	va_list args;
	va_start(args, format);
	put_fitted(page, format, args);
	va_end(args);
	fputs(page->has_bold ? "\033[0m\n" : "\n", page->out);
}

void page_paragraph(const struct page *page, int indent, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);

	text_make_printable(text);
	for (const char *rest = text; *rest; rest += strspn(rest, " ")) {
		size_t length = prefix_bytes(rest, MIN(page->width, PROSE_WIDTH) - indent);
		const char *space = rest[length] ? memrchr(rest, ' ', length + 1) : NULL;

		length = space ? (size_t)(space - rest) : length + strcspn(rest + length, " ");
		fprintf(page->out, "%*s%.*s\n", indent, "", (int)length, rest);
		rest += length;
	}
}
