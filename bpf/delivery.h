/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Works out each receiver's share of a frame's messages, and counts them. A queue group's members
 * get them round robin. A program cannot cut a frame up, so each member's copy names its share.
 */
#ifndef SUBDUCT_DELIVERY_H
#define SUBDUCT_DELIVERY_H

#include "lookup.h"

/* Every `step`th payload, from the one at `start`. A step of 0 means all of them. */
struct share {
	__u8 messages; /* 0 if the receiver gets no copy */
	__u8 step;
	__u8 start;
};

static __always_inline struct receiver *receiver_at(struct decision *decision, __u32 index)
{
	int slot = decision->set.first + index;

	return receivers.lookup(&slot);
}

static __always_inline struct share share_of(struct receiver *receiver, struct decision *decision,
					     __u32 round_robin)
{
	__u32 size = receiver->group_size, messages = decision->messages;

	if (receiver->client == decision->skip_client)
		return (struct share){};
	if (!size)
		return (struct share){ .messages = messages };

	__u32 start = (receiver->group_index + size - round_robin % size) % size;

	if (start >= messages)
		return (struct share){};
	if (size > FRAME_MAX_PAYLOADS) /* Any step past the last payload means the same. */
		size = FRAME_MAX_PAYLOADS;
	return (struct share){ (messages - start + size - 1) / size, size, start };
}

/* Not atomic: two CPUs may start at the same member, which is only a little uneven, and faster. */
static __always_inline void advance_round_robin(struct receiver *first, struct decision *decision)
{
	if (decision->set.has_groups)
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
					   struct decision *decision, struct share share)
{
	__u32 bytes = decision->payload_bytes, mean = bytes / decision->messages;

	bytes = mean * share.messages + (share.start ? 0 : bytes % decision->messages);
	count_traffic(receiver->counter_slot, share.messages, bytes);
	stats->deliveries += share.messages;
	stats->bytes_out += bytes;
}

/* Only for a frame that is not passed up, since the core counts the frames that it reads. */
static __always_inline void count_input(struct counters *stats, struct decision *decision)
{
	count_traffic(decision->counter_slot, decision->messages, decision->payload_bytes);
	stats->messages_in += decision->messages;
	stats->bytes_in += decision->payload_bytes;
}

/* A frame with no receiver here may have some in userspace, or need the no-responders answer. */
static __always_inline enum fallback reason_not_to_drop(struct decision *decision)
{
	if (decision->set.has_stream)
		return FALLBACK_STREAM_RECEIVER;
	return decision->is_request ? FALLBACK_NO_RESPONDERS : FALLBACK_NONE;
}

static __always_inline void count_fallback(struct counters *stats, __u64 reason)
{
	barrier_var(reason);
	if (reason < NUM_FALLBACKS)
		stats->fallbacks[reason]++;
}

#endif
