/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Which of a frame's messages each receiver gets. A queue group's members are dealt them in turn,
 * like cards. A frame cannot be cut up here, so each member's copy names its share.
 */
#ifndef SUBDUCT_DEAL_H
#define SUBDUCT_DEAL_H

#include "lookup.h"

struct share {
	__u8 messages; /* 0 if it gets no copy */
	__u8 step;
	__u8 start;
};

static __always_inline struct receiver *receiver_at(struct decision *decision, __u32 index)
{
	int slot = decision->audience.first + index;

	return receivers.lookup(&slot);
}

static __always_inline struct share share_of(struct receiver *receiver, struct decision *decision,
					     __u32 turn)
{
	__u32 size = receiver->group_size, messages = decision->messages;

	if (receiver->client == decision->skip_client)
		return (struct share){};
	if (!size)
		return (struct share){ .messages = messages };

	__u32 start = (receiver->group_index + size - turn % size) % size;

	if (start >= messages)
		return (struct share){};
	if (size > FRAME_MAX_PAYLOADS) /* Any step past the last payload means the same. */
		size = FRAME_MAX_PAYLOADS;
	return (struct share){ (messages - start + size - 1) / size, size, start };
}

/* Two CPUs may take the same turn, which is only a little uneven. Sharing less is worth that. */
static __always_inline void pass_turn(struct receiver *first, struct decision *decision)
{
	if (decision->audience.has_groups)
		first->turn += decision->messages;
}

static __always_inline void count_traffic(int slot, __u64 messages, __u64 bytes)
{
	struct traffic_counter *counter = traffic_counters.lookup(&slot);

	if (counter) {
		__sync_fetch_and_add(&counter->messages, messages);
		__sync_fetch_and_add(&counter->bytes, bytes);
	}
}

/* The members of a group are each put down for a frame's mean size. The sum over them is exact. */
static __always_inline void count_delivery(struct counters *count, struct receiver *receiver,
					   struct decision *decision, struct share share)
{
	__u32 bytes = decision->payload_bytes, mean = bytes / decision->messages;

	bytes = mean * share.messages + (share.start ? 0 : bytes % decision->messages);
	count_traffic(receiver->counter_slot, share.messages, bytes);
	count->deliveries += share.messages;
	count->bytes_out += bytes;
}

/* For a frame that ends here. The core counts those that go up. */
static __always_inline void count_input(struct counters *count, struct decision *decision)
{
	count_traffic(decision->counter_slot, decision->messages, decision->payload_bytes);
	count->messages_in += decision->messages;
	count->bytes_in += decision->payload_bytes;
}

/* A request that nobody wants is not dropped: userspace owes it the no-responders answer. */
static __always_inline enum fallback unless_owed_to_userspace(struct decision *decision)
{
	if (decision->audience.has_stream)
		return FALLBACK_STREAM_RECEIVER;
	return decision->is_request ? FALLBACK_NO_RESPONDERS : FALLBACK_NONE;
}

static __always_inline void count_fallback(struct counters *count, __u64 why)
{
	opaque(why);
	if (why < FALLBACKS)
		count->fallbacks[why]++;
}

#endif
