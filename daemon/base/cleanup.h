/* SPDX-License-Identifier: Apache-2.0 */
/* Scope-bound clean-up of locals. Always initialise a variable that carries one of these. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

/* Lets AUTO(@destroy) release a @type pointer. @destroy must accept NULL. */
#define DEFINE_AUTO(type, destroy)                                                                 \
	static inline void destroy##_auto(type **object) /* NOLINT(bugprone-macro-parentheses) */  \
	{                                                                                          \
		destroy(*object);                                                                  \
	}

#define AUTO(destroy) __attribute__((cleanup(destroy##_auto), unused))
#define AUTO_FREE AUTO(free)
#define AUTO_CLOSE AUTO(close)

/* Takes a pointer or a descriptor out of its AUTO variable. */
#define MOVE(pointer)                                                                              \
	({                                                                                         \
		__auto_type moved_ = (pointer);                                                    \
		(pointer) = NULL;                                                                  \
		moved_;                                                                            \
	})
#define MOVE_FD(fd)                                                                                \
	({                                                                                         \
		int moved_ = (fd);                                                                 \
		(fd) = -1;                                                                         \
		moved_;                                                                            \
	})

static inline void free_auto(void *pointer)
{
	free(*(void **)pointer);
}

static inline void close_auto(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}
