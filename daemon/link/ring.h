/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Takes records out of the agent's ring. A pure function of bytes that the job may be changing at
 * that very moment: each is read once, and the caller gets a private copy.
 */
#pragma once

#include <stdbool.h>

#include "daemon/agent/protocol.h"

struct ring_reader {
	const uint8_t *bytes; /* aligned to 8 */
	uint32_t size_bytes;  /* a multiple of 8 */
	uint64_t position;    /* a multiple of 8, which only grows */
};

struct ring_record {
	uint32_t kind;
	uint32_t size_bytes;
	_Alignas(8) uint8_t body[RECORD_LIMIT_BYTES];
};

enum ring_result {
	RING_RECORD,
	RING_EMPTY,
	RING_UNFINISHED, /* the next record is still being written */
	RING_INVALID,	 /* something was skipped */
};

/*
 * Reads the next record before @head. With @abandoned, no writer is left, so an unfinished record
 * is skipped. Every result but RING_EMPTY and RING_UNFINISHED moves the position on.
 */
enum ring_result ring_next(struct ring_reader *reader, uint64_t head, bool abandoned,
			   struct ring_record *ret_record);
