/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Works out each receiver's share of a frame's messages, and counts them. A queue group's members
 * get them round robin. A program cannot cut a frame up, so each member's copy names its share.
 */
#ifndef SUBDUCT_DELIVERY_H
#define SUBDUCT_DELIVERY_H

#include "lookup.h"

/* What one receiver is sent. It takes every `step`th payload from `start`, or all if `step` is 0. */
struct copy {
	__u64 sid;
	__u32 weight; /* 0 unless the receiver will acknowledge it */
	__u16 bytes;
	__u8 kind;
	__u8 flags;
	__u8 messages;
	__u8 step;
	__u8 start;
};

static __always_inline struct receiver *receiver_at(struct decision *decision, __u32 index)
{
	int slot = decision->set.first + index;

	return receivers.lookup(&slot);
}

static __always_inline struct copy whole_copy(struct receiver *receiver, struct decision *decision)
{
	struct copy copy = { receiver->sid, 0, decision->plain_bytes, FRAME_MSG,
			     decision->flags & FRAME_HEADERS, decision->messages };

	if (decision->flags & receiver->features & FRAME_RELIABLE) {
		/* The sign of the difference says whether it is too new for the frame before. */
		__u8 first = (decision->previous_ns - receiver->since_ns) >> 56 & FRAME_FIRST;

		copy.weight = weight_of(receiver->client, receiver->sid);
		copy.bytes = decision->frame_bytes;
		copy.flags = decision->flags | first;
	}
	return copy;
}

/*
 * Returns whether the receiver has a share. A repair is for those who may have had the original.
 * Nothing records which member of a group that was, so all are asked, and none takes it.
 */
static __always_inline bool choose_share(struct copy *copy, struct receiver *receiver,
					 struct decision *decision, __u32 round_robin)
{
	__u32 size = receiver->group_size, messages = decision->messages;

	if (receiver->client == decision->skip_client)
		return false;
	if (decision->flags & FRAME_REPAIR)
		return copy->weight && (__s64)(decision->sent_ns - receiver->since_ns) >= 0;
	if (!size)
		return true;

	__u32 start = (receiver->group_index + size - round_robin % size) % size;

	if (start >= messages)
		return false;
	if (size > FRAME_MAX_PAYLOADS) /* Any step past the last payload means the same. */
		size = FRAME_MAX_PAYLOADS;
	copy->messages = (messages - start + size - 1) / size;
	copy->step = size;
	copy->start = start;
	return true;
}

/*
 * Whether no packet need follow this one: no other copy, and no receipt. The last copy of a
 * reliable frame carries the total weight, which its receiver passes on to the publisher.
 */
static __always_inline bool is_last(struct copy *copy, struct receiver *receiver,
				    struct decision *decision)
{
	__u32 later = receiver->later_members;

	if (decision->set.has_stream | (decision->flags & (FRAME_REPAIR | FRAME_WANTS_RECEIPT)) |
	    ((decision->flags ^ copy->flags) & FRAME_RELIABLE))
		return false;
	return !later ||
	       (copy->start + 1 >= decision->messages && copy->start + later < receiver->group_size);
}

/* The packet itself, as an ack for its target or as a receipt for its publisher. */
static __always_inline struct copy answer(struct decision *decision, __u32 total)
{
	return (struct copy){ (__u64)total << 32, 0, decision->frame_bytes,
			      decision->is_ack ? FRAME_ACKED : FRAME_RECEIPT, decision->flags };
}

static __always_inline bool needs_answer(struct decision *decision)
{
	return decision->is_ack | (decision->flags & FRAME_RELIABLE);
}

static __always_inline void count_answer(struct counters *stats, struct decision *decision)
{
	stats->acks += decision->is_ack;
	stats->receipts += 1 - decision->is_ack;
}

/* Not atomic: two CPUs may start at the same member, which is only a little uneven, and faster. */
static __always_inline void advance_round_robin(struct receiver *first, struct decision *decision)
{
	if (decision->set.has_groups && !(decision->flags & FRAME_REPAIR))
		first->round_robin += decision->messages;
}

static __always_inline void count_traffic(int slot, __u64 messages, __u64 bytes)
{
	struct traffic_counter *counter = traffic_counters.lookup(&slot);

	if (counter) {
		__sync_fetch_and_add(&counter->messages, messages);
		__sync_fetch_and_add(&counter->bytes, bytes);
	}
}

/* A queue member's bytes are counted at the frame's mean payload size. The group's sum is exact. */
static __always_inline void count_delivery(struct counters *stats, struct receiver *receiver,
					   struct decision *decision, struct copy *copy)
{
	if (decision->flags & FRAME_REPAIR) {
		stats->repairs++;
		return;
	}

	__u32 bytes = decision->payload_bytes, mean = bytes / decision->messages;

	bytes = mean * copy->messages + (copy->start ? 0 : bytes % decision->messages);
	count_traffic(receiver->counter_slot, copy->messages, bytes);
	stats->deliveries += copy->messages;
	stats->bytes_out += bytes;
}

/* Only for a frame that is not passed up, since the core counts the frames that it reads. */
static __always_inline void count_input(struct counters *stats, struct decision *decision)
{
	if (decision->is_ack | (decision->flags & FRAME_REPAIR))
		return;
	count_traffic(decision->counter_slot, decision->messages, decision->payload_bytes);
	stats->messages_in += decision->messages;
	stats->bytes_in += decision->payload_bytes;
}

/* A frame with no receiver here may have some in userspace, or need the no-responders answer. */
static __always_inline enum fallback reason_not_to_drop(struct decision *decision)
{
	if (decision->set.has_stream)
		return FALLBACK_STREAM_RECEIVER;
	if (decision->is_request && !(decision->flags & FRAME_REPAIR))
		return FALLBACK_NO_RESPONDERS;
	return FALLBACK_NONE;
}

static __always_inline void count_unwanted(struct counters *stats, struct decision *decision)
{
	stats->no_interest += !(decision->is_ack | (decision->flags & FRAME_REPAIR));
	count_input(stats, decision);
}

static __always_inline void count_fallback(struct counters *stats, __u64 reason)
{
	barrier_var(reason);
	if (reason < NUM_FALLBACKS)
		stats->fallbacks[reason]++;
}

#endif
