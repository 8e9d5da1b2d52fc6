// SPDX-License-Identifier: Apache-2.0
#include "cli/export/tracks.h"

#include <perfetto.pb-c.h>

/* Perfetto's sequence flags. */
#define STATE_CLEARED 1
#define NEEDS_STATE 2

static void put_packet(struct tracks *tracks, Perfetto__Packet *packet)
{
	Perfetto__Trace trace = PERFETTO__TRACE__INIT;

	packet->trusted_packet_sequence_id = 1;
	packet->sequence_flags = tracks->packet.items ? NEEDS_STATE : STATE_CLEARED;
	trace.packet = &packet;
	trace.n_packet = 1;
	vec_reserve(&tracks->packet, perfetto__trace__get_packed_size(&trace));
	fwrite_unlocked(tracks->packet.items, 1,
			perfetto__trace__pack(&trace, tracks->packet.items), tracks->out);
}

void tracks_free(struct tracks *tracks)
{
	vec_free(&tracks->packet);
}

uint64_t tracks_add(struct tracks *tracks, uint64_t parent, const char *name)
{
	Perfetto__Packet packet = PERFETTO__PACKET__INIT;
	Perfetto__Track track = PERFETTO__TRACK__INIT;

	track.uuid = ++tracks->last_id;
	track.parent_uuid = parent;
	track.name = (char *)name;
	packet.track_descriptor = &track;
	put_packet(tracks, &packet);
	return track.uuid;
}

uint64_t tracks_intern(struct tracks *tracks, enum text_use use, const char *text)
{
	Perfetto__Packet packet = PERFETTO__PACKET__INIT;
	Perfetto__Interned interned = PERFETTO__INTERNED__INIT;
	Perfetto__Text entry = PERFETTO__TEXT__INIT, *entries = &entry;

	entry.iid = ++tracks->last_id;
	entry.text = (char *)text;
	interned.event_categories = interned.event_names = &entries;
	interned.debug_annotation_names = interned.debug_annotation_string_values = &entries;
	interned.n_event_categories = use == TEXT_CATEGORY;
	interned.n_event_names = use == TEXT_NAME;
	interned.n_debug_annotation_names = use == TEXT_KEY;
	interned.n_debug_annotation_string_values = use == TEXT_VALUE;
	packet.interned_data = &interned;
	put_packet(tracks, &packet);
	return entry.iid;
}

static size_t gather_flows(const uint64_t flows[2], uint64_t ret_flows[2])
{
	size_t count = 0;

	for (size_t i = 0; i < 2; i++)
		if (flows[i])
			ret_flows[count++] = flows[i];
	return count;
}

static void put_mark(struct tracks *tracks, Perfetto__Event__Type type,
		     const struct track_mark *mark)
{
	Perfetto__Packet packet = PERFETTO__PACKET__INIT;
	Perfetto__Event event = PERFETTO__EVENT__INIT;
	Perfetto__Annotation notes[ARRAY_SIZE(mark->notes)], *used_notes[ARRAY_SIZE(mark->notes)];
	uint64_t category = mark->category, flows[2], ended_flows[2];

	for (size_t i = 0; i < ARRAY_SIZE(mark->notes); i++) {
		if (!mark->notes[i].text && !mark->notes[i].number)
			continue;
		notes[i] = (Perfetto__Annotation)PERFETTO__ANNOTATION__INIT;
		notes[i].name_iid = mark->notes[i].key;
		notes[i].string_value_iid = mark->notes[i].text;
		notes[i].uint_value = mark->notes[i].number;
		used_notes[event.n_debug_annotations++] = &notes[i];
	}
	event.debug_annotations = used_notes;
	event.type = type;
	event.track_uuid = mark->track;
	event.name_iid = mark->name;
	event.category_iids = &category;
	event.n_category_iids = category != 0;
	event.flow_ids = flows;
	event.n_flow_ids = gather_flows(mark->flows, flows);
	event.terminating_flow_ids = ended_flows;
	event.n_terminating_flow_ids = gather_flows(mark->ended_flows, ended_flows);
	packet.timestamp = mark->time_ns;
	packet.track_event = &event;
	put_packet(tracks, &packet);
}

void tracks_begin(struct tracks *tracks, const struct track_mark *mark)
{
	put_mark(tracks, PERFETTO__EVENT__TYPE__SLICE_BEGIN, mark);
}

void tracks_end(struct tracks *tracks, uint64_t track, int64_t time_ns)
{
	put_mark(tracks, PERFETTO__EVENT__TYPE__SLICE_END,
		 &(struct track_mark){.track = track, .time_ns = time_ns});
}

void tracks_instant(struct tracks *tracks, const struct track_mark *mark)
{
	put_mark(tracks, PERFETTO__EVENT__TYPE__INSTANT, mark);
}
