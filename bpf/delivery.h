/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Plans each receiver's copy of a frame, and counts it. A queue group's members get the messages
 * round robin. A program cannot cut a frame up, so each member's copy names its share.
 *
 * A plan reserves the copy's messages at the receiver, which keeps an UNSUB count exact whatever
 * other CPUs and userspace do. Every plan must end in `commit_copy` or in `cancel_copy`.
 */
#ifndef SUBDUCT_DELIVERY_H
#define SUBDUCT_DELIVERY_H

#include "receivers.h"

/* What one receiver is sent. It takes every `step`th payload from `start`; all if `step` is 0. */
struct copy {
	struct path path;
	__u64 sid;
	__u32 receiver;     /* its index, if the messages are reserved; else 0 */
	__u32 counter_slot; /* of its session */
	__u32 first_member; /* the index of its group's, if this copy advances the round robin */
	__u16 bytes;
	__u8 kind;
	__u8 flags;
	__u8 messages;
	__u8 step;
	__u8 start;
};

/* All that is known of the frame that a CPU is serving. */
struct route {
	struct decision decision;
	struct receiver_list list;
	__u32 total; /* of the weights so far */
};

DECLARE_AS_BYTES(route);
BPF_PERCPU_ARRAY(routes, struct route_bytes, 1);
BPF_PERCPU_ARRAY(copies, struct copy, MAX_FANOUT);

static __always_inline struct copy *copy_at(int index)
{
	return copies.lookup(&index);
}

/*
 * Returns whether the receiver has a share. Nothing records which member of a group had the
 * original of a repair, so all are asked, and none takes it.
 */
static __always_inline bool choose_share(struct receiver_list *list, struct listed *listed,
					 struct decision *decision, struct copy *copy)
{
	struct listed *first = &list->receivers[listed->first % MAX_FANOUT];
	__u32 size = first->group_size, messages = decision->messages;

	copy->first_member = copy->step = copy->start = 0;
	copy->messages = messages;
	if (size < 2 || decision->flags & FRAME_REPAIR)
		return true;

	__u32 start = (listed->group_index + size - first->round_robin % size) % size;

	if (start >= messages)
		return false;
	copy->messages = (messages - start + size - 1) / size;
	/* Any step past the last payload means the same. */
	copy->step = size | -is_not_zero(size / (FRAME_MAX_PAYLOADS + 1));
	copy->start = start;
	copy->first_member = first->index & (is_not_zero(start) - 1);
	return true;
}

/*
 * Only for a frame that is sent. The turn so stays with a member that the kernel cannot serve, and
 * userspace shares out all the group's messages. Otherwise it would get a share of a share.
 *
 * Not atomic: two CPUs may start at the same member, which is only a little uneven, and faster.
 */
static __always_inline void advance_round_robin(struct decision *decision, struct copy *copy)
{
	struct receiver *first = copy->first_member ? receiver_at(copy->first_member) : 0;

	if (first)
		first->round_robin += decision->messages;
}

static __always_inline enum fallback check_session(struct session *session,
						   struct decision *decision)
{
	if (!session->max_frame)
		return FALLBACK_UNKNOWN_NEIGHBOUR;
	if (session->is_ipv6 != decision->is_ipv6)
		return FALLBACK_MIXED_FAMILIES;
	if (decision->frame_bytes > session->max_frame)
		return FALLBACK_FRAME_TOO_LARGE;
	if (decision->flags & FRAME_HEADERS & ~session->features)
		return FALLBACK_HEADERS;
	return FALLBACK_NONE;
}

/* Whether all that is reserved, here and on other CPUs, fits in the receiver's UNSUB count. */
static __always_inline bool is_within_count(struct receiver *receiver, struct decision *decision)
{
	__u64 taken = READ_ONCE(receiver->taken);
	__s64 messages = (taken >> RESERVED_BITS) + (taken & RESERVED_MASK);

	return messages <= READ_ONCE(receiver->allowance) || decision->flags & FRAME_REPAIR;
}

/* Fills in a copy that has its share, and adds its weight. A repair is not for every receiver. */
static __always_inline enum fallback plan_copy(struct table_head *head, struct route *route,
					       __u32 index, struct copy *copy)
{
	struct decision *decision = &route->decision;
	struct receiver *receiver = receiver_at(index);
	__u32 weight = 0;

	copy->receiver = 0;
	if (!receiver)
		return FALLBACK_PENDING_CHANGE;
	copy->sid = receiver->sid;
	copy->kind = FRAME_MSG;
	copy->bytes = decision->plain_bytes;
	copy->flags = decision->flags & FRAME_HEADERS;
	if (decision->flags & receiver->features & FRAME_RELIABLE) {
		/* The sign of the difference says whether it is too new for the frame before. */
		__u8 first = (decision->previous_ns - receiver->since_ns) >> 56 & FRAME_FIRST;

		weight = weight_of(receiver->client, receiver->sid);
		copy->bytes = decision->frame_bytes;
		copy->flags = decision->flags | first;
	}

	/* Each of these is 0 or 1, with no branch, which spares the verifier many paths. */
	__u32 is_too_new = (decision->sent_ns - receiver->since_ns) >> 63;
	__u32 is_due = (1 - is_not_zero(decision->flags & FRAME_REPAIR)) |
		       (is_not_zero(weight) & (is_too_new ^ 1));
	__u32 is_for_another = is_not_zero(decision->only) & is_not_zero(decision->only ^ weight);
	enum fallback reason = FALLBACK_NONE;

	route->total += weight * is_due;
	if (is_due > is_for_another) { /* due, and not for another */
		__u32 client = receiver->client;
		struct session *session = sessions.lookup(&client);

		if (!session)
			return FALLBACK_UNKNOWN_NEIGHBOUR;
		if ((reason = check_session(session, decision)))
			return reason;
		copy->path = session->path;
		copy->counter_slot = session->counter_slot;
		if (!is_still_of(session, client, decision))
			return FALLBACK_PENDING_CHANGE;
		copy->receiver = index;
		__sync_fetch_and_add(&receiver->taken, copy->messages);
		read_barrier(&decision->match);
		if (!is_within_count(receiver, decision))
			return FALLBACK_UNSUBSCRIBE_COUNT;
	}
	check_fence(head, &decision->match, index);
	return READ_ONCE(decision->match.is_stale) ? FALLBACK_PENDING_CHANGE : FALLBACK_NONE;
}

static __always_inline void cancel_copy(struct copy *copy)
{
	struct receiver *receiver = copy->receiver ? receiver_at(copy->receiver) : 0;

	if (receiver)
		__sync_fetch_and_add(&receiver->taken, -(__u64)copy->messages);
}

static __always_inline void report_spent(struct receiver *receiver, struct copy *copy)
{
	struct spent spent = { receiver->client, copy->sid };
	int slot = copy->counter_slot;
	struct session_counter *counter = session_counters.lookup(&slot);

	if (counter)
		__sync_fetch_and_add(&counter->spent, 1);
	spent_subscriptions.ringbuf_output(&spent, sizeof(spent), 0);
}

/*
 * Comes before the sending, so that the core knows of a delivery before the client can act on it.
 * Returns the payloads' bytes. A member's are counted at their mean size, and the sum is exact.
 */
static __always_inline __u32 commit_copy(struct decision *decision, struct copy *copy)
{
	struct receiver *receiver = receiver_at(copy->receiver);
	__u64 is_new = 1 - is_not_zero(decision->flags & FRAME_REPAIR), messages = copy->messages;
	__u32 bytes = decision->payload_bytes, mean = bytes / decision->messages;

	bytes = mean * messages + (1 - is_not_zero(copy->start)) * (bytes % decision->messages);
	if (!receiver)
		return 0;
	advance_round_robin(decision, copy);
	__sync_fetch_and_add(&receiver->bytes, bytes * is_new);
	__sync_fetch_and_add(&receiver->taken, (messages * is_new << RESERVED_BITS) - messages);
	read_barrier(&decision->match);
	if ((__s64)(READ_ONCE(receiver->taken) >> RESERVED_BITS) >= READ_ONCE(receiver->allowance))
		report_spent(receiver, copy);
	return bytes;
}

static __always_inline bool needs_answer(struct decision *decision)
{
	return decision->is_ack | (decision->flags & FRAME_RELIABLE);
}

/* The packet itself, as an ack for its target or as a receipt for its publisher. */
static __always_inline bool plan_answer(struct route *route, struct copy *copy)
{
	struct decision *decision = &route->decision;
	struct session *session = sessions.lookup(&decision->answer_to);

	if (!session)
		return false;
	*copy = (struct copy){
		.path = session->path,
		.sid = (__u64)route->total << 32,
		.bytes = decision->frame_bytes,
		.kind = decision->is_ack ? FRAME_ACKED : FRAME_RECEIPT,
		.flags = decision->flags,
	};
	return is_still_of(session, decision->answer_to, decision);
}

static __always_inline void count_answer(struct counters *stats, struct decision *decision)
{
	stats->acks += decision->is_ack;
	stats->receipts += 1 - decision->is_ack;
}

static __always_inline void count_delivery(struct counters *stats, struct decision *decision,
					   struct copy *copy, __u32 bytes)
{
	__u32 is_repair = is_not_zero(decision->flags & FRAME_REPAIR);

	stats->repairs += is_repair;
	stats->deliveries += copy->messages * (1 - is_repair);
	stats->bytes_out += bytes * (1 - is_repair);
}

/* Only for a frame that is not passed up, since the core counts the frames that it reads. */
static __always_inline void count_input(struct counters *stats, struct decision *decision)
{
	int slot = decision->counter_slot;
	struct session_counter *counter = session_counters.lookup(&slot);

	if (!counter || decision->is_ack | (decision->flags & FRAME_REPAIR))
		return;
	__sync_fetch_and_add(&counter->messages, decision->messages);
	__sync_fetch_and_add(&counter->bytes, decision->payload_bytes);
	stats->messages_in += decision->messages;
	stats->bytes_in += decision->payload_bytes;
}

/* A frame with no receiver here may have some in userspace, or need the no-responders answer. */
static __always_inline enum fallback reason_not_to_drop(struct decision *decision)
{
	if (decision->match.counts[KIND_STREAM])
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
