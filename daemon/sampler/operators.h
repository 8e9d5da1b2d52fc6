/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Names the PyTorch operator that a native stack is in. Every call of one passes through
 * at::_ops::NAME::call or ::redispatch, which libtorch_cpu exports. Its symbols are read when a
 * stack first has a frame there, and only those are kept. The target must outlive this.
 */
#pragma once

#include "daemon/sampler/unwind.h"

struct operators;

struct operators *operators_new(const struct target *target);
void operators_free(struct operators *operators);

/* "aten::embedding_dense_backward", or NULL. Valid until the next call. */
const char *operators_name(struct operators *operators, struct unwinder *unwinder,
			   const struct native_frames *frames);
