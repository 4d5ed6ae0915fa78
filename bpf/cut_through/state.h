/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps of cut-through, what a CPU knows of the PUB that it is serving, and the gates. */
#ifndef SUBDUCT_CUT_STATE_H
#define SUBDUCT_CUT_STATE_H

#include "segment.h"

#define MAX_LINE_BYTES 256
#define MAX_BLANKS 8
#define COPY_SLOTS (2 * MAX_EARLY_COPIES) /* One more is needed, for an ACK to the publisher. */
/* A stream has at most three records waiting: one for each gate, and one for haste. */
#define WAKEUP_PAGES (4 * MAX_STREAMS * 16 / 4096)

/* Each member NAME of CutThroughFallback in layout.py is CUT_NAME here. */
enum cut_fallback { CUT_NONE, CUT_FALLBACK_REASONS, NUM_CUT_FALLBACKS };

struct cut_counters {
	__u64 deliveries;
	__u64 bytes_out;
	__u64 messages_in;
	__u64 bytes_in;
	__u64 unsent; /* early segments that the device refused. The worker's copy takes their place */
	__u64 fallbacks[NUM_CUT_FALLBACKS];
};

/* A segment for one client: a MSG that lies in its ring, or with no size an ACK. */
struct early_copy {
	struct path path;
	__u32 slot;
	__u32 receiver;
	__u32 first_member; /* as in `struct copy` */
	__u32 received_seq;
	__u32 size;
};

struct cut {
	struct segment segment;
	struct flow flow;
	struct socket_state socket;
	__u32 slot; /* the publisher's */
	__u32 copy_count;
	__u32 done; /* receivers that are reserved, and later copies that are sent */
	struct path publisher_path;
	struct early_copy copies[COPY_SLOTS];

	/* Places in the payload. */
	__u32 blank_count;
	__u16 blanks[MAX_BLANKS];
	__u32 tail_at; /* of all that follows the subject, which a MSG has too */
	__u32 message_bytes; /* its headers and payload */
	__u8 is_request;
	__u8 has_headers;
	__u8 subject_size;

	/* The packet as it came. */
	__u8 is_checksum_unfinished;
	__u16 vlan_protocol; /* 0 with no tag */
	__u16 vlan_control;
	__u32 hash;
	__u32 queue_mapping;
	__u8 headers[MAX_SEGMENT_HEADER_BYTES];
	__u8 payload[MAX_PUB_BYTES + 8] __attribute__((aligned(8)));
};

DECLARE_AS_BYTES(cut);

BPF_F_TABLE("hash", struct flow, __u32, flows, MAX_STREAMS, 0);
BPF_F_TABLE("array", int, struct stream, streams, MAX_STREAMS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct early_ring, early_rings, MAX_STREAMS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct stream_worker, stream_workers, MAX_STREAM_WORKERS, BPF_F_MMAPABLE);
BPF_RINGBUF_OUTPUT(wakeup_ring, WAKEUP_PAGES); /* the slots of streams that need their worker */
BPF_ARRAY_OF_MAPS(wakeup_rings, "wakeup_ring", MAX_STREAM_WORKERS);
BPF_PERCPU_ARRAY(cuts, struct cut_bytes, 1);
BPF_PERCPU_ARRAY(cut_counters, struct cut_counters, 1);
BPF_ARRAY(located_flow, struct flow, 1);
BPF_ARRAY(located_socket, struct socket_state, 1);

/* What each program after the first needs. */
struct cut_state {
	struct cut *cut;
	struct stream *publisher;
	struct route *route;
	struct table_head *head;
	struct cut_counters *stats;
};

static __always_inline struct stream *stream_at(int slot)
{
	return streams.lookup(&slot);
}

static __always_inline struct stream_worker *worker_of(struct stream *stream)
{
	int index = stream->worker;

	return stream_workers.lookup(&index);
}

static __always_inline bool find_cut_state(struct cut_state *state)
{
	int zero = 0;

	state->cut = (void *)cuts.lookup(&zero);
	if (!state->cut)
		return false;
	state->publisher = stream_at(state->cut->slot);
	state->route = (void *)routes.lookup(&zero);
	state->head = (void *)table_head.lookup(&zero);
	state->stats = cut_counters.lookup(&zero);
	return state->publisher && state->route && state->head && state->stats;
}

static __always_inline struct stream *find_stream(struct segment *segment, struct flow *flow,
						  __u32 *slot, bool is_from_client)
{
	flow_of(segment, flow, is_from_client);

	__u32 *found = flows.lookup(flow);
	struct stream *stream = found ? stream_at(*slot = *found) : 0;

	return stream && !stream->is_replaced ? stream : 0;
}

static __always_inline void count_cut_fallback(__u64 reason)
{
	int zero = 0;
	struct cut_counters *stats = cut_counters.lookup(&zero);

	barrier_var(reason);
	if (stats && reason < NUM_CUT_FALLBACKS)
		stats->fallbacks[reason]++;
}

static __always_inline __u64 held_here(void)
{
	return GATE_HELD + bpf_get_smp_processor_id();
}

static __always_inline enum cut_fallback take_gate(__u64 *gate, enum cut_fallback if_busy)
{
	__u64 was = __sync_val_compare_and_swap(gate, GATE_OPEN, held_here());

	if (was == GATE_OPEN)
		return CUT_NONE;
	if (was == GATE_STRICT)
		return CUT_STRICT_CLIENT;
	if (was == GATE_CLOSING)
		return CUT_CLOSING;
	return was == GATE_UNUSED ? CUT_PENDING_CHANGE : if_busy;
}

/* Does nothing unless this CPU holds the gate. */
static __always_inline void release_gate(__u64 *gate)
{
	__sync_val_compare_and_swap(gate, held_here(), GATE_OPEN);
}

static __always_inline void release_subscribers(struct cut *cut)
{
#pragma nounroll
	for (__u64 index = 0; index < MAX_EARLY_COPIES; index++) {
		if (index >= READ_ONCE(cut->copy_count))
			break;

		struct stream *stream = stream_at(cut->copies[index].slot);

		if (stream)
			release_gate(&stream->output_gate);
	}
}

static __always_inline bool wake_worker(struct stream *stream, __u64 slot)
{
	int index = stream->worker;
	void *ring = wakeup_rings.lookup(&index);

	return ring && !bpf_ringbuf_output(ring, &slot, sizeof(slot), BPF_RB_FORCE_WAKEUP);
}

/* Needs one of the stream's gates, since the worker stops watching only with both closed. */
static __always_inline void watch(struct stream *stream, __u32 slot)
{
	if (!READ_ONCE(stream->is_watched))
		WRITE_ONCE(stream->is_watched, wake_worker(stream, slot));
}

#endif
