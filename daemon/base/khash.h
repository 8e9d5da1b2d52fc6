/* SPDX-License-Identifier: Apache-2.0 */
/* khash, on the allocator that cannot fail. */
#pragma once

#include "daemon/base/alloc.h"

#define kcalloc(count, size) xcalloc(count, size)
#define kmalloc(size) xrealloc(NULL, 1, size)
#define krealloc(pointer, size) xrealloc(pointer, 1, size)

#include <htslib/khash.h>
