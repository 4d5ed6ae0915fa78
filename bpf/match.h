/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Walks the trie of table.h to find the patterns that match a subject. Start at `find_patterns`. */
#ifndef SUBDUCT_MATCH_H
#define SUBDUCT_MATCH_H

#include "packet.h"

#define MAX_LABELS 128
#define MAX_DEPTH (4 * MAX_STEPS) /* A step takes one branch off the stack, and adds up to three. */

/* Keeps later reads behind earlier ones. x86 does that anyway, and BPF has no such instruction. */
#ifdef __x86_64__
#define read_barrier(match) asm volatile("" ::: "memory")
#else
#define read_barrier(match) __sync_lock_test_and_set(&(match)->barrier, 0)
#endif

/* A node that the subject may lead to. */
struct branch {
	__u32 node;
	__u32 parent; /* that it must have; 0 for a wildcard or a root, which takes any token */
	__u32 label;  /* the index of the subject's label that it must take */
};

struct walk {
	struct label labels[MAX_LABELS]; /* The first is for the root, and the subject's follow. */
	__u8 ends_token[MAX_LABELS];
	struct branch stack[MAX_DEPTH];
	__u32 label_bytes;
	__u32 depth;
};

struct match {
	__u32 lists[MAX_STEPS];  /* the first receiver of each pattern that has any */
	__u64 since;             /* the last change that the table had when the lookup began */
	__u64 is_stale;          /* Something that was read has changed since. */
	__u64 barrier;
	__u32 counts[NUM_KINDS]; /* of all the patterns */
	__u32 early_count;
	__u32 list_count;
};

DECLARE_AS_BYTES(walk);
BPF_PERCPU_ARRAY(walks, struct walk_bytes, 1);

static __always_inline struct node *node_at(__u32 index)
{
	int number = index / SEGMENT_SLOTS, slot = index % SEGMENT_SLOTS;
	void *segment = nodes.lookup(&number);

	return segment ? bpf_map_lookup_elem(segment, &slot) : 0;
}

static __always_inline struct receiver *receiver_at(__u32 index)
{
	int number = index / SEGMENT_SLOTS, slot = index % SEGMENT_SLOTS;
	void *segment = receivers.lookup(&number);

	return segment ? bpf_map_lookup_elem(segment, &slot) : 0;
}

static __always_inline void begin_reading(struct table_head *head, struct match *match)
{
	match->since = READ_ONCE(head->installed);
	read_barrier(match);
}

/* Comes after a node, bucket or receiver is read. The sign bit says if its zone is newer. */
static __always_inline void check_fence(struct table_head *head, struct match *match, __u32 index)
{
	read_barrier(match);
	match->is_stale |= (match->since - READ_ONCE(head->changed[index % FENCE_ZONES])) >> 63;
}

static __always_inline __u32 count_receivers(struct match *match)
{
	return match->counts[KIND_PLAIN] + match->counts[KIND_MEMBER];
}

/* A dot ends its label, and so does a lack of room. */
static __always_inline void add_to_labels(struct walk *walk, __u8 byte)
{
	__u64 at = READ_ONCE(walk->label_bytes) % sizeof(walk->labels), label = at / LABEL_BYTES;
	__u32 is_dot = 1 - is_not_zero(byte ^ '.');

	((__u8 *)walk->labels)[at] = byte;
	walk->ends_token[label] = is_dot;
	walk->labels[(label + 1) % MAX_LABELS] = (struct label){};
	WRITE_ONCE(walk->label_bytes, (at | is_dot * (LABEL_BYTES - 1)) + 1);
}

static __always_inline enum fallback read_subject(__u8 *subject, __u8 *size, void *end,
						  struct walk *walk)
{
	__u64 previous = '.';

	walk->ends_token[0] = true;
	walk->labels[1] = (struct label){};
	WRITE_ONCE(walk->label_bytes, LABEL_BYTES);
#pragma nounroll
	for (__u64 at = 0; at < MAX_SUBJECT_BYTES; at++) {
		barrier_var(at);
		if (at == READ_ONCE(*size))
			break;
		if ((void *)(subject + at + 1) > end || subject[at] <= ' ')
			return FALLBACK_MALFORMED;

		__u64 byte = subject[at], differs_from_dots = (byte ^ '.') | (previous ^ '.');

		barrier_var(differs_from_dots);
		if (!differs_from_dots)
			return FALLBACK_UNUSUAL_SUBJECT;
		add_to_labels(walk, previous = byte);
	}
	add_to_labels(walk, '.');
	return previous == '.' ? FALLBACK_UNUSUAL_SUBJECT : FALLBACK_NONE;
}

/* The node 0 is written too, but is left above the top of the stack. */
static __always_inline void push(struct walk *walk, __u32 node, __u32 parent, __u32 label)
{
	__u32 depth = READ_ONCE(walk->depth);

	walk->stack[depth % MAX_DEPTH] = (struct branch){ node, parent, label };
	WRITE_ONCE(walk->depth, depth + is_not_zero(node));
}

static __always_inline void add_pattern(struct match *match, struct node *node, bool is_early)
{
	__u32 first = is_early ? node->early_receivers : node->receivers;
	__u32 count = READ_ONCE(match->list_count);

	if (is_early)
		match->early_count += node->early_count;
#pragma unroll
	for (int kind = 0; kind < NUM_KINDS; kind++)
		match->counts[kind] += kind < KIND_ALLOW ? node->counts[kind]
							 : node->rules[kind - KIND_ALLOW];
	match->lists[count % MAX_STEPS] = first;
	WRITE_ONCE(match->list_count, count + is_not_zero(first));
}

/*
 * Takes one step. A node that is not the wanted child leads on along its bucket, and a wildcard
 * skips to the end of its token. One that fits ends a pattern, or has its children tried.
 */
static __always_inline void visit(struct table_head *head, struct walk *walk, struct match *match,
				  struct branch branch, struct node *node, bool is_early)
{
	__u32 last = READ_ONCE(walk->label_bytes) / LABEL_BYTES - 1, next = branch.label + 1;
	struct label *label = &walk->labels[branch.label % MAX_LABELS];

	if (branch.parent) {
		__u64 differs = (node->parent ^ branch.parent) |
				(node->label.words[0] ^ label->words[0]) |
				(node->label.words[1] ^ label->words[1]);

		barrier_var(differs);
		if (differs)
			return push(walk, node->next, branch.parent, branch.label);
	} else if (!walk->ends_token[branch.label % MAX_LABELS]) {
		return push(walk, branch.node, 0, next);
	}
	if (branch.label == last)
		return add_pattern(match, node, is_early);

	__u32 bucket = bucket_of(head->seed, branch.node, &walk->labels[next % MAX_LABELS]);

	push(walk, node->tail, 0, last);
	push(walk, node->star, 0, next);
	push(walk, head->buckets[bucket], branch.node, next);
	check_fence(head, match, bucket);
}

/*
 * One walk finds an account's patterns and the publisher's rules, which have roots of their own.
 * `is_early` takes the receivers of cut-through in place of those of frames.
 */
static __always_inline enum fallback find_patterns(struct table_head *head, struct walk *walk,
						   __u32 root, __u32 role, struct match *match,
						   bool is_early)
{
	WRITE_ONCE(walk->depth, 0);
	push(walk, role, 0, 0);
	push(walk, root, 0, 0);
#pragma nounroll
	for (__u64 step = 0; step < MAX_STEPS; step++) {
		__u32 depth = READ_ONCE(walk->depth);

		if (!depth)
			break;
		WRITE_ONCE(walk->depth, --depth);

		struct branch *top = &walk->stack[depth % MAX_DEPTH];
		struct node *node = node_at(READ_ONCE(top->node));

		if (!node)
			return FALLBACK_PENDING_CHANGE;

		struct branch branch = *top;

		visit(head, walk, match, branch, node, is_early);
		check_fence(head, match, branch.node);
	}
	if (READ_ONCE(match->is_stale))
		return FALLBACK_PENDING_CHANGE;
	return READ_ONCE(walk->depth) ? FALLBACK_INNER_WILDCARD : FALLBACK_NONE;
}

#endif
