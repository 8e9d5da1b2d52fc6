/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The agent's end of the shared memory. Any thread may write records: that takes no lock and makes
 * no system call, and what does not fit is counted. The rest belongs to the agent's own thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/agent/protocol.h"

/* Set by channel_open(), and the same address from then on. */
extern struct channel *channel;

int channel_open(void);

/*
 * Gives the descriptor a number that the job will not reach. With several threads, the kernel waits
 * some 10 ms for RCU as it grows the table, so an injection's borrowed thread must not do this.
 */
void channel_move_aside(void);

/* Makes a new file if the job has closed the descriptor. Only while no daemon is there. */
void channel_mend(void);

/* In a forked child, which does not inherit the mapping. */
void channel_forget(void);

/* The descriptor, or -1 if the job has closed it. */
int channel_descriptor(void);

bool channel_has_daemon(int64_t now_ns);

/* Sleeps until the request is no longer @request, a wake-up comes, or the time is up. */
void channel_wait(uint32_t request, int64_t timeout_ns);
void channel_wake(void);

/* Tells a new daemon where its records begin, and forgets what its predecessor was told. */
bool channel_greet(uint32_t owner);

/* Changes with each new daemon. Keys are derived from it. */
extern _Atomic uint64_t channel_salt;

/* Whether the definition of @key has been written. It may forget. */
bool channel_knows(uint64_t key);
void channel_remember(uint64_t key);

static inline void channel_count(enum channel_counter counter, uint64_t amount)
{
	atomic_fetch_add_explicit(&channel->counters[counter], amount, memory_order_relaxed);
}

/* A record that is being written. The daemon reads nothing beyond it until it is committed. */
struct reservation {
	void *body; /* NULL if the ring is full */
	uint64_t word;
};

struct reservation channel_reserve(enum record_kind kind, size_t body_bytes);

static inline void channel_commit(struct reservation reservation)
{
	atomic_store_explicit((_Atomic uint64_t *)reservation.body - 1, reservation.word,
			      memory_order_release);
}

/* Writes a whole record, or counts it as lost. */
bool channel_write(enum record_kind kind, const void *body, size_t body_bytes);

/* Folds two words into one, with every bit of each affecting the result. */
static inline uint64_t hash_mix(uint64_t a, uint64_t b)
{
	unsigned __int128 product =
		(unsigned __int128)(a ^ 0xa0761d6478bd642f) * (b ^ 0xe7037ed1a0b428db);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size_bytes);
