/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/operators.h"

#include <ctype.h>
#include <gelf.h>
#include <stdio.h>

#include "daemon/base/text.h"
#include "daemon/model/catalog.h"
#include "daemon/target/image.h"

#define TABLE_LIMIT_BYTES (32 << 20)
#define OPERATOR_LIMIT 65536
#define NAME_BYTES 128

struct entry_point {
	uint64_t start;
	uint32_t size_bytes;
	uint32_t name; /* with its overload: "add_Tensor" */
};

struct operators {
	const struct target *target;
	bool loaded;
	VEC(struct entry_point) entry_points;
	struct catalog *names;
	struct map is_plain; /* the names that have no overload in them: "add" */
	char result[NAME_BYTES + sizeof("aten::")];
};

struct operators *operators_new(const struct target *target)
{
	struct operators *operators = xcalloc(1, sizeof(*operators));

	operators->target = target;
	operators->names = catalog_new();
	return operators;
}

void operators_free(struct operators *operators)
{
	if (!operators)
		return;
	vec_free(&operators->entry_points);
	catalog_free(operators->names);
	map_free(&operators->is_plain);
	free(operators);
}

/* Copies the next part of a mangled name, such as "3add", and moves past it. */
static bool take_part(const char **mangled, char part[NAME_BYTES])
{
	char *text;
	unsigned long length = isdigit((unsigned char)**mangled) ? strtoul(*mangled, &text, 10) : 0;

	if (!length || length >= NAME_BYTES || strnlen(text, length) < length)
		return false;
	memcpy(part, text, length);
	part[length] = '\0';
	*mangled = text + length;
	return true;
}

static void drop_suffix(char *name, const char *suffix)
{
	if (text_ends_with(name, suffix))
		name[strlen(name) - strlen(suffix)] = '\0';
}

static void add_symbol(struct operators *operators, const char *mangled, const GElf_Sym *symbol,
		       uint64_t bias)
{
	char space[NAME_BYTES], name[NAME_BYTES], member[NAME_BYTES];

	if (!text_starts_with(mangled, "_ZN2at") ||
	    operators->names->strings.count > OPERATOR_LIMIT)
		return;
	mangled += strlen("_ZN2at");
	if (!take_part(&mangled, space) || !take_part(&mangled, name))
		return;
	if (!strcmp(space, "_ops") && take_part(&mangled, member)) {
		vec_push(&operators->entry_points,
			 (struct entry_point){bias + symbol->st_value, symbol->st_size,
					      catalog_string(operators->names, name)});
	} else if (!strcmp(space, "cpu") || !strcmp(space, "meta") ||
		   text_starts_with(space, "composite")) {
		/* These namespaces have a C++ function for each operator, under its plain name. */
		drop_suffix(name, "_outf");
		drop_suffix(name, "_out");
		drop_suffix(name, "_symint");
		*map_at(&operators->is_plain, catalog_string(operators->names, name)) = true;
	}
}

static void read_symbols(struct operators *operators, Elf *elf, uint64_t bias)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header, strings;
		GElf_Sym symbol;

		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
			continue;
		if (!gelf_getshdr(elf_getscn(elf, header.sh_link), &strings) ||
		    strings.sh_flags & SHF_COMPRESSED || header.sh_size > TABLE_LIMIT_BYTES ||
		    strings.sh_size > TABLE_LIMIT_BYTES)
			return;

		Elf_Data *data = elf_getdata(section, NULL);

		for (int n = 0; gelf_getsym(data, n, &symbol); n++) {
			const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);

			if (name && symbol.st_size && GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
				add_symbol(operators, name, &symbol, bias);
		}
		return;
	}
}

static int compare_starts(const void *a, const void *b)
{
	return COMPARE(((const struct entry_point *)a)->start,
		       ((const struct entry_point *)b)->start);
}

static void load(struct operators *operators, const struct mapping *library)
{
	AUTO(image_free) struct image *image = NULL;

	operators->loaded = true;
	if (image_open(operators->target, library, &image, NULL) || image_fd(image) < 0)
		return;
	elf_version(EV_CURRENT);

	Elf *elf = elf_begin(image_fd(image), ELF_C_READ, NULL);

	if (elf)
		read_symbols(operators, elf, image_bias(image));
	elf_end(elf);
	vec_sort(&operators->entry_points, compare_starts);
}

static int compare_address(const void *key, const void *item)
{
	const struct entry_point *entry = item;
	uint64_t ip = *(const uint64_t *)key;

	return ip < entry->start ? -1 : ip - entry->start >= entry->size_bytes;
}

/* The longest plain name that @overloaded starts with: "add__Tensor" is "add_". */
static void drop_overload(struct operators *operators, const char *overloaded, char *name)
{
	for (size_t length = strlen(overloaded); length; length--) {
		if (overloaded[length] && overloaded[length] != '_')
			continue;
		snprintf(name, NAME_BYTES, "%.*s", (int)length, overloaded);
		if (map_get(&operators->is_plain, catalog_string(operators->names, name)))
			return;
	}
	snprintf(name, NAME_BYTES, "%s", overloaded);
}

/* Whether @inner is "embedding_dense_backward" to an @outer "embedding_backward". */
static bool is_variant(const char *outer, const char *inner)
{
	return text_ends_with(outer, "_backward") && text_ends_with(inner, "_backward") &&
	       !strncmp(outer, inner, strlen(outer) - strlen("backward"));
}

const char *operators_name(struct operators *operators, struct unwinder *unwinder,
			   const struct native_frames *frames)
{
	char chosen[NAME_BYTES] = "", name[NAME_BYTES];

	for (size_t n = 0; n < frames->count && !operators->loaded; n++) {
		const struct mapping *image = unwinder_image(unwinder, frames->items[n].ip);

		if (image && text_starts_with(mapping_name(image), "libtorch_cpu"))
			load(operators, image);
	}
	/* The outermost is the one that was asked for, unless it only chooses among variants. */
	for (size_t n = frames->count; n-- && operators->entry_points.count;) {
		const struct entry_point *entry =
			bsearch(&frames->items[n].ip, operators->entry_points.items,
				operators->entry_points.count, sizeof(*entry), compare_address);

		if (!entry)
			continue;
		drop_overload(operators, catalog_text(operators->names, entry->name), name);
		if (chosen[0] && !is_variant(chosen, name) && strcmp(chosen, name) != 0)
			break;
		memcpy(chosen, name, sizeof(chosen));
	}
	snprintf(operators->result, sizeof(operators->result), "aten::%s", chosen);
	return chosen[0] ? operators->result : NULL;
}
