// SPDX-License-Identifier: Apache-2.0
#include "daemon/analysis/origin.h"

#include "daemon/base/text.h"

/* PyTorch's profiler strips sys.path from file names, so only the name tells these apart. */
static const char stdlib_modules[] =
	" _collections_abc _weakrefset abc argparse ast asyncio base64 bisect cProfile codecs"
	" collections concurrent contextlib copy copyreg ctypes dataclasses datetime dis encodings"
	" enum fnmatch functools genericpath glob gzip heapq hmac importlib inspect json linecache"
	" logging multiprocessing numbers operator os pathlib pickle posixpath pprint queue random"
	" re runpy selectors shutil signal socket sre_compile sre_parse string subprocess tempfile"
	" textwrap threading timeit tokenize traceback types typing unittest uuid warnings weakref ";
static const char common_packages[] =
	" IPython PIL accelerate datasets ipykernel ipykernel_launcher numpy pandas tornado tqdm"
	" torchaudio torchvision traitlets triton typing_extensions zmq ";
static const char torch_packages[] = " torch functorch torchgen ";

static bool first_component_in(const char *path, const char *list)
{
	char word[64];
	size_t length = strcspn(path, "/");

	if (path[length] == '\0' && text_ends_with(path, ".py"))
		length -= 3;
	if (length == 0 || length + 3 > sizeof(word))
		return false;
	snprintf(word, sizeof(word), " %.*s ", (int)length, path);
	return strstr(list, word);
}

static const char *after_last(const char *path, const char *marker)
{
	const char *rest = NULL;

	for (const char *at = strstr(path, marker); at; at = strstr(at + 1, marker))
		rest = at + strlen(marker);
	return rest;
}

static const char *below_packages(const char *path)
{
	return after_last(path, "site-packages/") ?: after_last(path, "dist-packages/");
}

static const char *below_stdlib(const char *path)
{
	const char *rest = after_last(path, "lib/python3") ?: after_last(path, "lib64/python3");
	if (!rest)
		return NULL;

	rest += strspn(rest, ".0123456789td");
	if (text_starts_with(rest, "zip"))
		rest += 3;
	return *rest == '/' ? rest + 1 : NULL;
}

const char *origin_module_path(const char *path)
{
	return below_packages(path) ?: below_stdlib(path) ?: path;
}

/* The length of @rule if it is a run of whole components of @path, or else 0. */
static size_t match(const char *path, const char *rule)
{
	while (text_starts_with(rule, "./"))
		rule += 2;

	size_t length = strlen(rule);
	while (length > 1 && rule[length - 1] == '/')
		length--;

	for (const char *at = path; *at && length; at++) {
		bool starts = at == path || (at[-1] == '/' && rule[0] != '/');

		if (starts && strncmp(at, rule, length) == 0 &&
		    (at[length] == '/' || at[length] == '\0' || rule[length - 1] == '/'))
			return length;
	}
	return 0;
}

static bool is_generated(const char *path)
{
	/* Code typed at a prompt, in a notebook or after -c is the user's, although it has no file.
	 */
	if (path[0] == '<')
		return !text_starts_with(path, "<ipython-input-") &&
		       !text_starts_with(path, "<python-input-") &&
		       !text_starts_with(path, "<stdin") && !text_starts_with(path, "<cell");

	/* Inductor names its files by a 52-character hash, wherever its cache is. */
	const char *name = after_last(path, "/") ?: path;
	size_t hash_length = strspn(name, "abcdefghijklmnopqrstuvwxyz234567");
	return strstr(path, "torchinductor_") || (hash_length == 52 && name[0] == 'c');
}

/* PyTorch built from source, and imported from there. */
static bool is_torch_checkout(const char *path)
{
	static const char *const folders[] = {"/torch/nn/modules/", "/torch/autograd/",
					      "/torch/_tensor.py", "/pytorch/torch/"};

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (strstr(path, folders[i]))
			return true;
	return false;
}

static enum origin default_origin(const char *path)
{
	if (text_starts_with(path, "<frozen "))
		return ORIGIN_STDLIB;
	if (is_generated(path))
		return ORIGIN_GENERATED;

	const char *package = below_packages(path);
	if (package)
		return first_component_in(package, torch_packages) ? ORIGIN_TORCH : ORIGIN_LIBRARY;
	if (below_stdlib(path) || first_component_in(path, stdlib_modules))
		return ORIGIN_STDLIB;
	if (first_component_in(path, torch_packages) || is_torch_checkout(path))
		return ORIGIN_TORCH;
	return first_component_in(path, common_packages) ? ORIGIN_LIBRARY : ORIGIN_USER;
}

enum origin origin_of(const struct origin_rules *rules, const char *path)
{
	enum origin origin = default_origin(path);
	size_t user_match = 0, library_match = 0;

	if (!rules)
		return origin;

	vec_foreach(rule, &rules->user_code)
		user_match = MAX(user_match, match(path, *rule));
	vec_foreach(rule, &rules->libraries)
		library_match = MAX(library_match, match(path, *rule));

	if (user_match > library_match)
		return ORIGIN_USER;
	return library_match && origin == ORIGIN_USER ? ORIGIN_LIBRARY : origin;
}

void origin_rules_free(struct origin_rules *rules)
{
	vec_free(&rules->user_code);
	vec_free(&rules->libraries);
}
