/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Streams JSON as tokens, in constant memory. It takes UTF-8 or UTF-16, with or without a
 * byte-order mark, and can pick up again after a syntax error, since PyTorch's profiler does not
 * escape all that it writes.
 */
#pragma once

#include <stdint.h>

#include "cli/input.h"

#define JSON_DEPTH_LIMIT 256
#define JSON_TOKEN_LIMIT (4 << 20)

enum json_token {
	JSON_OBJECT,
	JSON_ARRAY,
	JSON_END, /* of an object or an array, at the same depth as its beginning */
	JSON_KEY,
	JSON_STRING,
	JSON_NUMBER, /* as it was written */
	JSON_CONSTANT,
};

/* Embed it, and get back with CONTAINER_OF(). */
struct json_handler {
	/* The outermost value has @depth 0. @text is not terminated. Returns false to stop. */
	bool (*token)(struct json_handler *handler, enum json_token token, unsigned depth,
		      const char *text, size_t size_bytes);
	/*
	 * Called at a syntax error. The reader then skips to the next object whose first key is
	 * @resume_key, and reads it as if the text returned here were all that came before it.
	 */
	const char *(*flaw)(struct json_handler *handler);
	const char *resume_key;
};

struct json_outcome {
	size_t flaws;
	uint64_t first_flaw_line;
	bool complete; /* the outermost value ended */
	bool trailing; /* and something other than space followed it */
};

/* The first character that is not space or a byte-order mark, or 0 if there is none. */
int json_first_character(const unsigned char *bytes, size_t size_bytes);

/*
 * Returns 0 at the end of @input; -ECANCELED, leaving @err alone, if the handler stopped it; or
 * another negative errno.
 */
int json_read(struct input *input, struct json_handler *handler, struct json_outcome *ret_outcome,
	      struct error *err);

/*
 * The number in @text times 10 to the power @shift, rounded, with no floating point on the way.
 * Fails on other text, and on a result of 2^62 or more.
 */
bool json_scaled_number(const char *text, size_t size_bytes, int shift, int64_t *ret_value);
