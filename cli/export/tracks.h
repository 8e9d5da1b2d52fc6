/* SPDX-License-Identifier: Apache-2.0 */
/* Perfetto's packets: tracks, interned texts, and the marks that begin and end slices. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "daemon/base/vec.h"

/* A zeroed one with @out set is ready. */
struct tracks {
	FILE *out;
	uint64_t last_id;
	VEC(uint8_t) packet;
};

enum text_use {
	TEXT_CATEGORY,
	TEXT_NAME,
	TEXT_KEY,
	TEXT_VALUE,
};

/* Texts are ids from tracks_intern(). 0 is none, for a flow too. */
struct track_mark {
	uint64_t track;
	int64_t time_ns;
	uint64_t category, name;
	struct {
		uint64_t key, text, number;
	} notes[4];
	uint64_t flows[2], ended_flows[2];
};

void tracks_free(struct tracks *tracks);

/* Each returns an id. @parent is 0 for a track at the top. */
uint64_t tracks_add(struct tracks *tracks, uint64_t parent, const char *name);
uint64_t tracks_intern(struct tracks *tracks, enum text_use use, const char *text);

void tracks_begin(struct tracks *tracks, const struct track_mark *mark);
void tracks_end(struct tracks *tracks, uint64_t track, int64_t time_ns);
void tracks_instant(struct tracks *tracks, const struct track_mark *mark);
