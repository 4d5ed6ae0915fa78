/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kernel's table: a trie of patterns, in memory that the programs and the broker both map. Its
 * one writer is kernel/subduct_kernel/table/trie.pyx, which shares this file.
 *
 * The programs take no lock. The fence tells them if what they have read is stale: changes are
 * numbered, and the writer puts a change's number in the zone of each node, bucket and receiver
 * before it edits that. A program notes `installed` first. If a zone that it has read from then
 * holds a later number, the frame goes up. Otherwise it has seen the table of one moment.
 */
#ifndef SUBDUCT_TABLE_H
#define SUBDUCT_TABLE_H

#include <linux/types.h>

#define MAX_SUBJECT_BYTES 127
#define LABEL_BYTES 16
#define MAX_STEPS 128 /* nodes that a lookup may visit */
#define BUCKET_BITS 20
#define FENCE_ZONES 16384
#define SEGMENT_SLOTS 32768 /* Nodes and receivers each have a pool, which grows by segments. */
#define MAX_SEGMENTS 256

#define RESERVED_BITS 16
#define RESERVED_MASK ((1 << RESERVED_BITS) - 1)
#define UNLIMITED 0x7fffffffffffffffll

/*
 * The first nodes. The number 0 stands for no node, or no receiver. Each child of ROOT_QUEUES is a
 * queue group's name. Each child of ROOT_ROLES is a role: the root of a set of publish rules.
 * ROOT_SUBSCRIPTIONS has the global account's patterns, and a child of ROOT_ACCOUNTS another's.
 */
enum root {
	ROOT_SUBSCRIPTIONS = 1,
	ROOT_QUEUES,
	ROOT_ROLES,
	ROOT_NO_PERMISSIONS,
	ROOT_ACCOUNTS,
	FIRST_NODE,
};

/* What a pattern stands for. The first two are for frames. The next two go by a byte stream. */
enum kind {
	KIND_PLAIN,
	KIND_MEMBER,
	KIND_STREAM,
	KIND_STREAM_MEMBER,
	KIND_IMPORT, /* a service import, a mapping, or a stream import that renames */
	KIND_ALLOW,
	KIND_DENY,
	NUM_KINDS,
};

/* A token and its dot, padded with zeros. A longer token takes several, and a node for each. */
struct label {
	__u64 words[LABEL_BYTES / 8];
};

struct node {
	__u32 next; /* in its bucket */
	__u32 parent;
	struct label label; /* empty for a wildcard, which is in no bucket */
	__u32 star;         /* the child for `*` */
	__u32 tail;         /* the child for `>` */
	__u32 receivers;    /* the first of a list */
	__u32 references;   /* from its children, and from entries */
	__u32 counts[KIND_ALLOW];
	__u16 rules[NUM_KINDS - KIND_ALLOW]; /* the counts of the last kinds, which are 0 or 1 */
	/* Those of its stream subscriptions that cut-through can serve have a list of their own. */
	__u32 early_receivers;
	__u32 early_count;
};

/* A subscription that the kernel can serve. */
struct receiver {
	__u32 next;
	__u32 previous; /* the first one's is the last */
	/*
	 * The messages that it was sent, above RESERVED_BITS, and below them those that running
	 * programs are about to send. While any are reserved, its slot is not used again.
	 */
	__u64 taken;
	__s64 allowance; /* its UNSUB count, less what userspace has delivered */
	__u64 bytes;
	__u64 sid;      /* a number, or for cut-through the text */
	__u64 since_ns; /* when it was made. It gets no repair of an older frame */
	__u32 client;
	__u32 queue;       /* the node for its group's name, or 0 */
	__u32 round_robin; /* the messages for its group, in frames that found this member first */
	__u8 features;
	__u8 needs_checks; /* Userspace must look at each message. */
	__u8 sid_size;     /* of the text */
};

struct table_head {
	__u64 seed;
	__u64 installed; /* the number of the last finished change */
	__u64 missing;   /* subscriptions that are not in the table. With any, no answer holds */
	__u64 changed[FENCE_ZONES];
	__u32 buckets[1 << BUCKET_BITS]; /* the literal nodes, by parent and label */
};

static inline __attribute__((always_inline)) __u32 bucket_of(__u64 seed, __u32 parent,
							     const struct label *label)
{
	__u64 hash = (seed ^ label->words[0]) * 0x9e3779b97f4a7c15ull;

	hash = ((hash ^ hash >> 32) + label->words[1]) * (seed | 1);
	hash = ((hash ^ hash >> 32) + parent) * 0xd6e8feb86659fd93ull;
	return hash >> (64 - BUCKET_BITS);
}

#endif
