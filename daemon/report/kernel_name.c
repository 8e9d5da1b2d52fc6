// SPDX-License-Identifier: Apache-2.0
#include "daemon/report/kernel_name.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

/* libiberty's header has two of our names, for things that the demangler does not use. */
#define xrealloc libiberty_xrealloc
#include <libiberty/demangle.h>
#undef xrealloc
#undef ARRAY_SIZE

#include "daemon/base/alloc.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"

#define SHORT_BYTES 96
/* The demangler's stack grows with a name's length, and its output can grow exponentially. */
#define MANGLED_LIMIT 8192

struct demangled {
	char text[16384];
	size_t used;
	jmp_buf when_full;
};

struct word {
	const char *text;
	int length;
};

static void take_piece(const char *piece, size_t size_bytes, void *context)
{
	struct demangled *out = context;

	if (size_bytes >= sizeof(out->text) - out->used)
		longjmp(out->when_full, 1);
	memcpy(out->text + out->used, piece, size_bytes);
	out->used += size_bytes;
}

static bool demangle(const char *name, struct demangled *out)
{
	if (!text_starts_with(name, "_Z") || strlen(name) > MANGLED_LIMIT)
		return false;
	if (setjmp(out->when_full))
		return true;
	return cplus_demangle_v3_callback(name, DMGL_PARAMS | DMGL_NO_RECURSE_LIMIT, take_piece,
					  out);
}

static bool has(struct word word, const char *part)
{
	return memmem(word.text, word.length, part, strlen(part));
}

static bool names_the_work(struct word word)
{
	if (has(word, "gpu_kernel") || has(word, "naryFunctor") || has(word, "FunctorWith") ||
	    has(word, "ListFunctor") || has(word, "OpAlphaFunctor"))
		return false;
	return has(word, "Functor") || has(word, "_functor") || has(word, "_kernel") ||
	       has(word, "Kernel") || has(word, "Ops") || has(word, "gemm");
}

char *kernel_name_shorten(const char *name)
{
	AUTO_FREE struct demangled *demangled = xcalloc(1, sizeof(*demangled));
	struct word base = {0}, functor = {0};
	int depth = 0;

	if (demangle(name, demangled))
		name = demangled->text;
	if (!strstr(name, "::") && !strchr(name, '<') && !text_ends_with(name, "*)") &&
	    !text_starts_with(name, "void ") && (strstr(name, " (") || !strchr(name, '(')))
		return text_to_utf8(name, strlen(name), SHORT_BYTES);

	for (const char *at = name; *at;) {
		struct word word = {at, 0};

		while (isalnum((unsigned char)at[word.length]) || at[word.length] == '_')
			word.length++;
		if (word.length && depth == 0)
			base = word;
		else if (word.length && !functor.length && names_the_work(word))
			functor = word;

		if (text_starts_with(at, "(anonymous namespace)"))
			word.length = strlen("(anonymous namespace)");
		else if (*at == '(' && depth == 0)
			break;
		depth += (*at == '<') - (*at == '>' && depth);
		at += word.length ?: 1;
	}
	if (!base.length)
		return text_to_utf8(name, strlen(name), SHORT_BYTES);

	base.length = MIN(base.length, SHORT_BYTES);
	if (!functor.length)
		return xasprintf("%.*s", base.length, base.text);
	return xasprintf("%.*s<%.*s>", base.length, base.text, MIN(functor.length, SHORT_BYTES),
			 functor.text);
}
