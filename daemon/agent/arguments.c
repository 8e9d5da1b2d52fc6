/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/arguments.h"

#include <string.h>

#include "daemon/agent/cuda_abi.h"
#include "daemon/base/macros.h"
#include "daemon/model/event.h"

/* As calls.def spells them. */
enum {
	NONE = STREAM_AT_NONE,
	DEFAULT = STREAM_AT_DEFAULT,
	NESTED = STREAM_AT_NESTED
};

const struct function functions[] = {
#define CALL(domain, name, version, id, per_thread_id, type, stream_at, shape, shape_at)           \
	{id, per_thread_id, DOMAIN_##domain, CALL_##type, stream_at, SHAPE_##shape, shape_at},
#include "daemon/agent/calls.def"
#undef CALL
};
const size_t function_count = ARRAY_SIZE(functions);

/* One more than the row. */
static uint8_t rows[DOMAIN_RUNTIME + 1][CALLBACK_ID_LIMIT];
_Static_assert(ARRAY_SIZE(functions) < UINT8_MAX, "a row fits a byte");

void arguments_index(void)
{
	for (size_t row = 0; row < function_count; row++) {
		const struct function *function = &functions[row];

		rows[function->domain][function->id] = row + 1;
		if (function->per_thread_id)
			rows[function->domain][function->per_thread_id] = row + 1;
	}
}

const struct function *arguments_function(uint32_t domain, uint32_t id)
{
	if (domain > DOMAIN_RUNTIME || id >= CALLBACK_ID_LIMIT || !rows[domain][id])
		return NULL;
	return &functions[rows[domain][id] - 1];
}

#define READ(type, base, offset)                                                                   \
	({                                                                                         \
		type value_ = 0; /* NOLINT(bugprone-macro-parentheses) */                          \
		if (base)                                                                          \
			memcpy(&value_, (const char *)(base) + (offset), sizeof(value_));          \
		value_;                                                                            \
	})

static uint64_t product(const void *base, size_t offset, size_t dimensions)
{
	uint64_t result = 1;

	for (size_t i = 0; i < dimensions; i++)
		result *= READ(uint64_t, base, offset + i * sizeof(uint64_t));
	return result;
}

static uint64_t batch_bytes(const void *at)
{
	const size_t *sizes = READ(const size_t *, at, 0);
	uint64_t total = 0;

	for (size_t i = sizes ? READ(size_t, at, sizeof(sizes)) : 0; i > 0; i--)
		total += sizes[i - 1];
	return total;
}

static uint64_t bytes_of(enum shape shape, const void *at)
{
	switch (shape) {
	case SHAPE_WORDS_16:
		return product(at, 0, 1) * 2;
	case SHAPE_WORDS_32:
		return product(at, 0, 1) * 4;
	case SHAPE_AREA:
	case SHAPE_AREA_KIND:
		return product(at, 0, 2);
	case SHAPE_AREA_16:
		return product(at, 0, 2) * 2;
	case SHAPE_AREA_32:
		return product(at, 0, 2) * 4;
	case SHAPE_VOLUME:
		return product(at, 0, 3);
	case SHAPE_BATCH:
		return batch_bytes(at);
	case SHAPE_RUNTIME_3D:
		return product(READ(void *, at, 0), RUNTIME_3D_EXTENT, 3);
	case SHAPE_RUNTIME_PEER_3D:
		return product(READ(void *, at, 0), RUNTIME_PEER_EXTENT, 3);
	case SHAPE_DRIVER_2D:
		return product(READ(void *, at, 0), DRIVER_2D_EXTENT, 2);
	case SHAPE_DRIVER_3D:
		return product(READ(void *, at, 0), DRIVER_3D_EXTENT, 3);
	default:
		return product(at, 0, 1);
	}
}

static int direction_between(const void *copy, size_t source_at, size_t target_at)
{
	int source = READ(int, copy, source_at);
	int target = READ(int, copy, target_at);

	if (source == SIDE_UNIFIED || target == SIDE_UNIFIED)
		return DIRECTION_UNKNOWN;
	if (source == SIDE_HOST)
		return target == SIDE_HOST ? DIRECTION_HOST : DIRECTION_UPLOAD;
	return target == SIDE_HOST ? DIRECTION_DOWNLOAD : DIRECTION_UNKNOWN;
}

static int direction_of(enum shape shape, const void *at)
{
	switch (shape) {
	case SHAPE_UPLOAD:
		return DIRECTION_UPLOAD;
	case SHAPE_DOWNLOAD:
		return DIRECTION_DOWNLOAD;
	case SHAPE_BYTES_KIND:
		return READ(int, at, sizeof(size_t));
	case SHAPE_AREA_KIND:
	case SHAPE_SYMBOL:
		return READ(int, at, 2 * sizeof(size_t));
	case SHAPE_RUNTIME_3D: {
		const void *copy = READ(void *, at, 0);

		return READ(int, copy, RUNTIME_3D_KIND);
	}
	case SHAPE_DRIVER_2D:
		return direction_between(READ(void *, at, 0), DRIVER_2D_SOURCE, DRIVER_2D_TARGET);
	case SHAPE_DRIVER_3D:
		return direction_between(READ(void *, at, 0), DRIVER_3D_SOURCE, DRIVER_3D_TARGET);
	default:
		return DIRECTION_UNKNOWN;
	}
}

static uint16_t flags_of_direction(int direction)
{
	if (direction == DIRECTION_HOST)
		return FLAG_NO_WORK;
	if (direction == DIRECTION_UPLOAD)
		return FLAG_UPLOAD;
	return direction == DIRECTION_DOWNLOAD ? FLAG_DOWNLOAD : 0;
}

static uint64_t stream_of(const struct function *function, uint32_t id, const void *parameters)
{
	uint64_t handle = 0;

	_Static_assert(RUNTIME_CONFIG_STREAM == DRIVER_CONFIG_STREAM, "one shape serves both");
	if (function->shape == SHAPE_CONFIG) {
		const void *config = READ(void *, parameters, function->shape_at);

		handle = READ(uint64_t, config, DRIVER_CONFIG_STREAM);
	} else if (function->stream_at >= 0) {
		handle = READ(uint64_t, parameters, function->stream_at);
	} else if (function->stream_at != STREAM_AT_DEFAULT) {
		return STREAM_NONE;
	}
	if (handle)
		return handle;
	return id == function->id ? STREAM_LEGACY : STREAM_PER_THREAD;
}

void arguments_read(const struct function *function, uint32_t id, const void *parameters,
		    struct record_call *call)
{
	call->function = function - functions;
	call->stream = STREAM_NONE;
	call->argument = 0;
	call->flags = 0;
	if (!parameters)
		return;

	const char *at = (const char *)parameters + function->shape_at;

	call->stream = stream_of(function, id, parameters);
	if (function->shape == SHAPE_EVENT)
		call->argument = READ(uint64_t, at, 0);
	if (function->shape < SHAPE_BYTES)
		return;

	call->argument = bytes_of(function->shape, at);
	call->flags = call->argument ? flags_of_direction(direction_of(function->shape, at))
				     : FLAG_NO_WORK;
}
