// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/listing.h"

#include <errno.h>
#include <strings.h>

#include "daemon/base/clock.h"
#include "daemon/base/text.h"
#include "daemon/target/source.h"

/* A file system that has stalled this often is left alone. */
enum {
	TIMEOUT_LIMIT = 2
};

enum urgency {
	URGENCY_LOW,
	URGENCY_HIGH,
	URGENCY_USERS_FILE,
};

struct wanted {
	uint32_t file, line;
	enum urgency urgency;
};

struct listing {
	struct catalog *catalog;
	const struct origin_rules *rules;
	const struct python_interpreter *python;
	struct source_reader *reader; /* NULL if the job's files are closed to us */
	VEC(bool) seen_stacks;
	VEC(bool) seen_frames;
	VEC(struct wanted) wanted;
	struct map closed_files; /* those that were kept whole, or cannot be read */
	size_t whole_bytes;
	int timeouts;
};

struct listing *listing_new(struct catalog *catalog, const struct origin_rules *rules,
			    const struct target *target, const struct python_interpreter *python)
{
	struct listing *listing = xcalloc(1, sizeof(*listing));

	listing->catalog = catalog;
	listing->rules = rules;
	listing->python = python;
	source_reader_open(target, &listing->reader, NULL);
	return listing;
}

void listing_free(struct listing *listing)
{
	if (!listing)
		return;
	source_reader_free(listing->reader);
	vec_free(&listing->seen_stacks);
	vec_free(&listing->seen_frames);
	vec_free(&listing->wanted);
	map_free(&listing->closed_files);
	free(listing);
}

static bool first_sight(bool *seen)
{
	bool first = !*seen;

	*seen = true;
	return first;
}

static void note_frame(struct listing *listing, const struct frame *frame, enum urgency urgency)
{
	const char *path = catalog_text(listing->catalog, frame->file);

	if (frame->kind != FRAME_PYTHON || !frame->file || text_starts_with(path, "<frozen ") ||
	    map_get(&listing->closed_files, frame->file) ||
	    catalog_source(listing->catalog, frame->file, frame->line))
		return;

	if (origin_of(listing->rules, path) == ORIGIN_USER)
		urgency = URGENCY_USERS_FILE;
	vec_push(&listing->wanted, (struct wanted){frame->file, frame->line, urgency});
}

void listing_note(struct listing *listing, uint32_t stack, bool urgent)
{
	const struct catalog *catalog = listing->catalog;

	while (stack && first_sight(vec_at(&listing->seen_stacks, stack))) {
		const struct stack *top = &catalog->stacks.items[stack];

		if (first_sight(vec_at(&listing->seen_frames, top->frame)))
			note_frame(listing, &catalog->frames.items[top->frame],
				   urgent ? URGENCY_HIGH : URGENCY_LOW);
		stack = top->parent;
	}
}

/* The length of the line at @text, and in @ret_next where the next one begins. */
static size_t split_line(const char *text, const char *end, const char **ret_next)
{
	const char *at = text;

	while (at < end && *at != '\n' && *at != '\r')
		at++;
	*ret_next = at + (at < end) + (end - at > 1 && at[0] == '\r' && at[1] == '\n');
	return at - text;
}

/* PEP 263. Other encodings would need iconv's modules, which a static program cannot load. */
static bool declares_latin1(const char *text, const char *end)
{
	static const char *const names[] = {"latin-1",	 "latin_1", "latin1",	   "iso-8859-1",
					    "iso8859-1", "cp1252",  "windows-1252"};

	for (int number = 1; number <= 2; number++) {
		const char *start = text;
		int length = split_line(start, end, &text);
		char line[256];

		snprintf(line, sizeof(line), "%.*s", length, start);

		const char *name = strstr(line, "coding");
		if (line[strspn(line, " \t\f")] != '#' || !name || !name[6] ||
		    !strchr(":=", name[6]))
			continue;
		name += 7 + strspn(name + 7, " \t");
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			if (!strncasecmp(name, names[i], strlen(names[i])))
				return true;
	}
	return false;
}

static void add_line(struct catalog *catalog, uint32_t file, uint32_t number, const char *text,
		     size_t size_bytes, bool latin1)
{
	char utf8[2 * LISTING_LINE_LIMIT];
	size_t used = 0;

	for (size_t i = 0; i < MIN(size_bytes, LISTING_LINE_LIMIT); i++) {
		unsigned char byte = text[i];

		if (latin1 && byte >= 0x80) {
			utf8[used++] = 0xc0 | byte >> 6;
			byte = 0x80 | (byte & 0x3f);
		}
		utf8[used++] = byte;
	}
	catalog_add_source(catalog, file, number, utf8, used);
}

void listing_add_text(struct catalog *catalog, uint32_t file, const char *text, size_t size_bytes,
		      const uint32_t *lines, size_t line_count)
{
	const char *end = text + size_bytes;
	size_t next = 0;

	if (size_bytes >= 3 && !memcmp(text, "\xef\xbb\xbf", 3))
		text += 3;

	bool latin1 = declares_latin1(text, end);
	for (uint32_t number = 1; text < end && (!lines || next < line_count); number++) {
		const char *start = text;
		size_t length = split_line(start, end, &text);

		if (!lines || lines[next] == number)
			add_line(catalog, file, number, start, length, latin1);
		while (lines && next < line_count && lines[next] <= number)
			next++;
	}
}

static char *read_text(struct listing *listing, const char *path, size_t *ret_size_bytes)
{
	char *text = NULL;

	if (listing->reader && path[0] != '<' && listing->timeouts < TIMEOUT_LIMIT) {
		int rc = source_read(listing->reader, path, &text, ret_size_bytes);

		if (rc == 0)
			return text;
		listing->timeouts += rc == -ETIMEDOUT;
	}
	text = listing->python ? python_cached_source(listing->python, path) : NULL;
	*ret_size_bytes = text ? strlen(text) : 0;
	return text;
}

/* Serves the @count wishes at @wanted, which are for one file. */
static void fetch_file(struct listing *listing, const struct wanted *wanted, size_t count)
{
	uint32_t file = wanted->file;
	size_t size_bytes = 0;
	AUTO_FREE char *text =
		read_text(listing, catalog_text(listing->catalog, file), &size_bytes);

	if (!text) {
		*map_at(&listing->closed_files, file) = true;
	} else if (wanted->urgency == URGENCY_USERS_FILE &&
		   size_bytes <= LISTING_WHOLE_FILE_LIMIT &&
		   listing->whole_bytes + size_bytes <= LISTING_WHOLE_TOTAL_LIMIT) {
		*map_at(&listing->closed_files, file) = true;
		listing->whole_bytes += size_bytes;
		listing_add_text(listing->catalog, file, text, size_bytes, NULL, 0);
	} else {
		AUTO_FREE uint32_t *lines = xcalloc(count, sizeof(*lines));

		for (size_t i = 0; i < count; i++)
			lines[i] = wanted[i].line;
		listing_add_text(listing->catalog, file, text, size_bytes, lines, count);
	}
}

static int compare_wanted(const void *left, const void *right)
{
	const struct wanted *a = left, *b = right;

	if (a->urgency != b->urgency)
		return COMPARE(b->urgency, a->urgency);
	return COMPARE(map_key(a->file, a->line), map_key(b->file, b->line));
}

void listing_fetch(struct listing *listing, int64_t deadline_ns)
{
	size_t done = 0;

	vec_sort(&listing->wanted, compare_wanted);
	while (done < listing->wanted.count && monotonic_ns() < deadline_ns) {
		const struct wanted *first = &listing->wanted.items[done];
		size_t count = 1;

		while (done + count < listing->wanted.count && first[count].file == first->file &&
		       first[count].urgency == first->urgency)
			count++;
		fetch_file(listing, first, count);
		done += count;
	}
	vec_drop(&listing->wanted, done);
}
