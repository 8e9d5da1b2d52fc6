/* SPDX-License-Identifier: Apache-2.0 */
/* The table of timed CUDA functions, and what their parameters say. Any thread may use it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/agent/protocol.h"

#define CALLBACK_ID_LIMIT 1024

/* What lies at a function's @shape_at. Sizes are size_t. */
enum shape {
	SHAPE_PLAIN,
	SHAPE_EVENT,
	SHAPE_CONFIG, /* a pointer to a launch configuration, which holds the stream */
	SHAPE_BEGIN_CAPTURE,
	SHAPE_END_CAPTURE,
	SHAPE_BYTES, /* this and all that follow give a size */
	SHAPE_UPLOAD,
	SHAPE_DOWNLOAD,
	SHAPE_WORDS_16,
	SHAPE_WORDS_32,
	SHAPE_AREA, /* width and height */
	SHAPE_AREA_16,
	SHAPE_AREA_32,
	SHAPE_VOLUME,
	SHAPE_BYTES_KIND, /* then a cudaMemcpyKind */
	SHAPE_AREA_KIND,
	SHAPE_SYMBOL, /* bytes, an offset and a cudaMemcpyKind */
	SHAPE_BATCH,  /* a pointer to sizes, and their count */
	SHAPE_RUNTIME_3D,
	SHAPE_RUNTIME_PEER_3D,
	SHAPE_DRIVER_2D,
	SHAPE_DRIVER_3D,
};

enum stream_place {
	STREAM_AT_NONE = -1,
	STREAM_AT_DEFAULT = -2,
	STREAM_AT_NESTED = -3
};

struct function {
	uint16_t id, per_thread_id;
	uint8_t domain;
	uint8_t type;	  /* a call_type */
	int8_t stream_at; /* an offset or a stream_place */
	uint8_t shape, shape_at;
};

extern const struct function functions[];
extern const size_t function_count;

/* Call once before arguments_function(). */
void arguments_index(void);

/* The function that has this callback, or NULL. */
const struct function *arguments_function(uint32_t domain, uint32_t id);

/* Sets the function, stream, argument and flags of @call. */
void arguments_read(const struct function *function, uint32_t id, const void *parameters,
		    struct record_call *call);
