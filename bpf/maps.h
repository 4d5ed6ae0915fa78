/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The maps. Python gets these structs from bcc, and ports and addresses in them are in network
 * order. Constants that Python needs too, such as KEY_BYTES, are defined in
 * kernel/subduct_kernel/layout.py, and reach this source as -D flags.
 */
#ifndef SUBDUCT_MAPS_H
#define SUBDUCT_MAPS_H

#include "fence.h"

#define MAX_SESSIONS 65536
#define MAX_PERMISSIONS (1 << 18)
#define MAX_TRACKED_SUBJECTS 32768

/* Why a frame was passed up. Each member NAME of Fallback in layout.py is FALLBACK_NAME here. */
enum fallback { FALLBACK_NONE, FALLBACK_REASONS, NUM_FALLBACKS };

struct counters {
	__u64 deliveries; /* messages, once for each receiver */
	__u64 bytes_out;
	__u64 messages_in; /* in the frames that were not passed up */
	__u64 bytes_in;
	__u64 xdp_frames;
	__u64 tc_frames;
	__u64 split_frames; /* frames that TC served and also passed up, for stream receivers */
	__u64 no_interest;
	__u64 failed_clones;
	__u64 repairs; /* copies of frames that were sent again */
	__u64 acks;
	__u64 receipts;
	__u64 fallbacks[NUM_FALLBACKS];
};

struct settings {
	/* The mark that replaces the secret in a frame whose datagram receivers TC has served. */
	__u64 served_high;
	__u32 served_low;
	__u16 port;
	__u8 xdp_is_idle;  /* the mode has no use for XDP, but the program stays attached */
	__u8 xdp_forwards; /* if not, XDP only drops */
	__u8 tc_follows;   /* TC sees what XDP passes */
	__u8 table_full;   /* an entry is missing, so no answer can be trusted */
};

/* A subscription, with all that it takes to address a packet to it. */
struct receiver {
	__u64 sid;
	__u64 since_ns; /* when it was made. It gets no repair of an older frame */
	__u32 client;
	__u32 counter_slot;
	__u32 addresses[8];
	__u32 egress_ifindex; /* where TC sends: the hook's interface, or a VLAN device on it */
	__u32 hook_ifindex;   /* the interface to which our programs are attached */
	__u16 vlan;
	__u16 port;
	__u8 macs[12];    /* destination, then source */
	__u16 group_size; /* 0 unless it is in a queue group with other members */
	__u16 group_index;
	__u32 round_robin; /* only in a set's first receiver: the messages sent to the set so far */
	__u16 later_members; /* the receivers after it in its set; 0xffff unless all are in its group */
	__u8 features;
};

/* A datagram client that may publish. The key is the publisher id in its frames. */
struct session {
	struct receiver self; /* addresses acks and receipts to it */
	__u64 secret_high;
	__u32 secret_low;
	__u32 token;        /* which an ack for it must show */
	__u32 addresses[8]; /* as in its packets: source, then destination; two words for IPv4 */
	__u32 role;         /* selects its entries in `permissions`; 0 if it may publish anywhere */
	__u32 counter_slot; /* an index into `traffic_counters` */
	__u32 hook_ifindex;
	__u16 vlan;
	__u16 port;
	__u8 is_ipv6;
	__u8 echo;
};

/* A range of `receivers`. Only its `round_robin` changes while a program may be reading it. */
struct receiver_set {
	__u32 first;
	__u16 count;
	__u16 max_frame;
	__u8 fallback;
	__u8 is_ipv6;
	__u8 has_groups;
	__u8 has_no_echo_member;
	__u8 features;    /* those that all its receivers have */
	__u8 has_stream;  /* userspace has receivers too */
	__u8 approximate; /* an inner wildcard may match: count messages to find hot subjects */
	__u8 hot;         /* the entry exists for a hot subject: record that it is still in use */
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
	struct receiver_set exact;  /* for subjects of `tokens` tokens; a final `*` counts here */
	struct receiver_set deeper; /* for longer subjects */
};

/*
 * The text is as in `struct key`. Bit N of the value says that the role may publish to every
 * subject of N + 1 tokens that finds this key. Userspace judges all other subjects.
 */
struct permission_key {
	__u32 bits;
	__u32 role;
	__u8 text[KEY_BYTES];
};

/* The recent traffic of a subject that is hot, or may turn hot. */
struct usage {
	__u64 used_ns;
	__u64 window_start_ns;
	__u64 messages;
};

BPF_ARRAY(settings, struct settings, 1);
BPF_PERCPU_ARRAY(counters, struct counters, 1);
BPF_F_TABLE("hash", __u32, struct session, sessions, MAX_SESSIONS, BPF_F_NO_PREALLOC);
BPF_LPM_TRIE(entries, struct key, struct entry, MAX_ENTRIES);
BPF_LPM_TRIE(permissions, struct permission_key, __u64, MAX_PERMISSIONS);
BPF_PERCPU_ARRAY(permission_query, struct permission_key, 1); /* The stack has no room for a key. */
BPF_F_TABLE("array", int, struct receiver, receivers, MAX_RECEIVERS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct fence, fence, 1, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct traffic_counter, traffic_counters, TRAFFIC_COUNTERS, BPF_F_MMAPABLE);
BPF_HASH(native_interfaces, __u32, __u8, 256); /* the ifindexes on which XDP is native */
BPF_TABLE("lru_hash", struct key, struct usage, subject_usage, MAX_TRACKED_SUBJECTS);
BPF_RINGBUF_OUTPUT(hot_subjects, 64); /* the keys of subjects that have just turned hot */

/* No program reads this. Writing to a map of maps waits for running programs, as RCU does. */
BPF_ARRAY_OF_MAPS(grace_period, "settings", 1);

#endif
