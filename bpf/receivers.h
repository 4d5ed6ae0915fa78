/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Joins the receivers of all the matching patterns into one list, and finds its queue groups. */
#ifndef SUBDUCT_RECEIVERS_H
#define SUBDUCT_RECEIVERS_H

#include "lookup.h"

#define GROUP_SLOT_BITS 11
#define GROUP_SLOTS (1 << GROUP_SLOT_BITS)

/* A receiver that would take the frame's messages. One that is in no group is a group of one. */
struct listed {
	__u32 index; /* in the table */
	__u32 queue;
	__u32 round_robin;
	__u16 first;       /* the position in the list of its group's first member */
	__u16 group_index; /* how many of its group come before it */
	__u16 group_size;  /* only in the first member */
	__u16 slot;        /* likewise, in `first_members`; else GROUP_SLOTS */
};

struct receiver_list {
	struct listed receivers[MAX_FANOUT];
	/* A hash table by queue, never cleared: a slot counts only if its member points back. */
	__u16 first_members[GROUP_SLOTS];
	__u32 count;
	__u32 lists_done; /* of the match */
	__u32 next;       /* in the list that is being read; 0 between lists */
	__u32 collisions; /* of the next receiver's queue */
};

static __always_inline void begin_list(struct receiver_list *list)
{
	list->count = list->lists_done = list->next = list->collisions = 0;
}

static __always_inline bool is_listed(struct decision *decision, struct receiver_list *list)
{
	return READ_ONCE(list->lists_done) == decision->match.list_count;
}

/* One whose UNSUB count is used up has ended, so it gets no repair either. */
static __always_inline bool would_take(struct receiver *receiver, struct decision *decision)
{
	__u64 has_count_left = ((receiver->taken >> RESERVED_BITS) - receiver->allowance) >> 63;
	__u64 takes = has_count_left & is_not_zero(receiver->client ^ decision->skip_client);

	barrier_var(takes);
	return takes;
}

/* Returns false if another group has the slot. The next call then tries the following one. */
static __always_inline bool join_group(struct receiver_list *list, struct listed *member)
{
	__u32 hash = member->queue * 0x9e3779b1u >> (32 - GROUP_SLOT_BITS);
	__u32 slot = (hash + READ_ONCE(list->collisions)) % GROUP_SLOTS;
	__u32 position = list->first_members[slot];
	struct listed *first = &list->receivers[position % MAX_FANOUT];

	if (position >= READ_ONCE(list->count) || first->slot != slot) {
		list->first_members[slot] = member->first;
		member->slot = slot;
	} else if (first->queue == member->queue) {
		member->first = position;
		member->group_index = first->group_size++;
	} else {
		list->collisions++;
		return false;
	}
	return true;
}

/* Goes on for at most so many steps. */
static __always_inline enum fallback list_receivers(struct table_head *head,
						    struct decision *decision,
						    struct receiver_list *list, __u64 steps)
{
	struct match *match = &decision->match;

#pragma nounroll
	for (__u64 step = 0; step < steps && !is_listed(decision, list); step++) {
		__u32 first = match->lists[READ_ONCE(list->lists_done) % MAX_STEPS];
		__u32 index = READ_ONCE(list->next);

		index |= first & (is_not_zero(index) - 1); /* index ?: first, with no branch */

		struct receiver *receiver = receiver_at(index);

		if (!receiver)
			return FALLBACK_PENDING_CHANGE;
		if (receiver->needs_checks)
			return FALLBACK_SUBSCRIBE_RIGHTS;
		if (would_take(receiver, decision)) {
			__u32 count = READ_ONCE(list->count);
			struct listed *listed = &list->receivers[count % MAX_FANOUT];

			*listed = (struct listed){ index, receiver->queue, receiver->round_robin,
						   count, 0, 1, GROUP_SLOTS };
			if (listed->queue && !join_group(list, listed))
				continue;
			list->count++;
		}

		__u32 next = READ_ONCE(receiver->next);

		check_fence(head, match, index);
		WRITE_ONCE(list->next, next);
		list->collisions = 0; /* also if its count ran out between two tries */
		list->lists_done += 1 - is_not_zero(next);
	}
	return READ_ONCE(match->is_stale) ? FALLBACK_PENDING_CHANGE : FALLBACK_NONE;
}

#endif
