/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The maps. The control plane takes its view of these structs from bcc, and defines MAX_ENTRIES
 * and MAX_RECEIVERS. Ports and addresses are in network order.
 */
#ifndef SUBDUCT_MAPS_H
#define SUBDUCT_MAPS_H

#include "fence.h"

#define KEY_BYTES 128
#define MAX_SESSIONS 65536
#define MAX_RIGHTS (1 << 18)
#define MAX_WARM_SUBJECTS 32768

/* Why a frame went up to userspace. */
enum fallback {
	FALLBACK_NONE,
	/* Found in the packet. */
	FALLBACK_IP_OPTIONS,
	FALLBACK_FRAGMENT,
	FALLBACK_GSO,
	FALLBACK_MALFORMED,
	FALLBACK_CONTROL_FRAME,
	FALLBACK_UNKNOWN_SESSION,
	FALLBACK_UNUSUAL_SUBJECT,
	FALLBACK_PUBLISH_RIGHTS,
	FALLBACK_PENDING_CHANGE,
	FALLBACK_NO_RESPONDERS,
	FALLBACK_FRAME_TOO_LARGE,
	FALLBACK_NO_ECHO_MEMBER,
	FALLBACK_MODE,
	/* Found in the table. */
	FALLBACK_STREAM_RECEIVER,
	FALLBACK_STREAM_MEMBER,
	FALLBACK_UNSUBSCRIBE_COUNT,
	FALLBACK_SUBSCRIBE_RIGHTS,
	FALLBACK_INNER_WILDCARD,
	FALLBACK_UNKNOWN_NEIGHBOUR,
	FALLBACK_MIXED_FAMILIES,
	FALLBACK_FANOUT_LIMIT,
	FALLBACK_TABLE_FULL,
	FALLBACKS
};

struct counters {
	__u64 deliveries; /* messages, once for each receiver */
	__u64 bytes_out;
	__u64 messages_in; /* of the frames that did not go up */
	__u64 bytes_in;
	__u64 xdp_frames;
	__u64 tc_frames;
	__u64 split_frames; /* those of TC's that also went up, for stream receivers */
	__u64 no_interest;
	__u64 failed_clones;
	__u64 fallbacks[FALLBACKS];
};

struct settings {
	/* Stands in for the secret in a frame whose datagram receivers have been served. */
	__u64 served_high;
	__u32 served_low;
	__u16 port;
	__u8 xdp_is_idle; /* It stays attached in a mode that has no use for it. */
	__u8 xdp_forwards;
	__u8 tc_follows;
	__u8 table_full; /* an entry is missing, so no answer can be trusted */
};

/* A client that may publish, by its publisher id. */
struct session {
	__u64 secret_high;
	__u32 secret_low;
	__u32 addresses[8]; /* as in its packets: source, then destination; two words for IPv4 */
	__u32 role;         /* its part of `rights`; 0 if it has no rules */
	__u32 counter_slot;
	__u32 wire;
	__u16 vlan;
	__u16 port;
	__u8 six;
	__u8 echo;
};

/* A subscription, with all that it takes to address a packet to it. */
struct receiver {
	__u64 sid;
	__u32 client;
	__u32 counter_slot;
	__u32 addresses[8];
	__u32 device; /* where TC sends: the wire itself, or a VLAN device on it */
	__u32 wire;   /* the interface with our programs */
	__u16 vlan;
	__u16 port;
	__u8 macs[12];    /* destination, then source */
	__u16 group_size; /* 0 unless it shares its messages with others */
	__u16 group_index;
	__u32 turn; /* in the first of a run: the messages dealt so far */
};

/* A run of `receivers`. But for its turn, it is never edited while a program may be reading it. */
struct audience {
	__u32 first;
	__u16 count;
	__u16 max_frame;
	__u8 fallback;
	__u8 six;
	__u8 has_groups;
	__u8 has_no_echo_member;
	__u8 has_stream; /* userspace has receivers too */
	__u8 warming;    /* the answer is a rough one: count toward an exact entry */
	__u8 hot;        /* this is such an entry: note that it is in use */
};

/*
 * A key is a literal subject and a space, or a prefix that ends with its dot. Only the longest
 * match is found, so an entry includes the receivers of all shorter prefixes.
 */
struct key {
	__u32 bits;
	__u8 text[KEY_BYTES];
};

struct entry {
	__u32 tokens;
	struct audience exact;  /* of a subject with just that many tokens: a final `*` counts here */
	struct audience deeper; /* of any other */
};

/*
 * The text is as in a key. Bit N of the value says that the role may publish to every subject of
 * N + 1 tokens that finds it. All else is for userspace to judge.
 */
struct rights_key {
	__u32 bits;
	__u32 role;
	__u8 text[KEY_BYTES];
};

struct heat {
	__u64 used_ns;
	__u64 since_ns;
	__u64 messages;
};

BPF_ARRAY(settings, struct settings, 1);
BPF_PERCPU_ARRAY(counters, struct counters, 1);
BPF_F_TABLE("hash", __u32, struct session, sessions, MAX_SESSIONS, BPF_F_NO_PREALLOC);
BPF_LPM_TRIE(entries, struct key, struct entry, MAX_ENTRIES);
BPF_LPM_TRIE(rights, struct rights_key, __u64, MAX_RIGHTS);
BPF_PERCPU_ARRAY(rights_question, struct rights_key, 1); /* The stack has no room for it. */
BPF_F_TABLE("array", int, struct receiver, receivers, MAX_RECEIVERS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct fence, fence, 1, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct traffic_counter, traffic_counters, TRAFFIC_COUNTERS, BPF_F_MMAPABLE);
BPF_HASH(native_interfaces, __u32, __u8, 256);
BPF_TABLE("lru_hash", struct key, struct heat, heat, MAX_WARM_SUBJECTS);
BPF_RINGBUF_OUTPUT(newly_hot, 64);

/* No program reads this. A write to a map of maps returns only when running programs are done. */
BPF_ARRAY_OF_MAPS(grace, "settings", 1);

#endif
