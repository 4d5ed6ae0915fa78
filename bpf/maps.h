/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The maps. Python gets these structs from bcc, and ports and addresses in them are in network
 * order. Constants that Python needs too, such as MAX_FANOUT, are defined in
 * kernel/subduct_kernel/layout.py, and reach this source as -D flags.
 */
#ifndef SUBDUCT_MAPS_H
#define SUBDUCT_MAPS_H

#include "fence.h"
#include "table.h"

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
	__u16 max_fanout;
	__u8 xdp_is_idle;  /* the mode has no use for XDP, but the program stays attached */
	__u8 xdp_forwards; /* if not, XDP only drops */
	__u8 tc_follows;   /* TC sees what XDP passes */
	__u8 table_full;   /* the table cannot grow to take what it is missing */
};

/* All that it takes to address a packet to a client. */
struct path {
	__u32 addresses[8];   /* as in that packet: source, then destination; two words for IPv4 */
	__u32 egress_ifindex; /* where TC sends: the hook's interface, or a VLAN device on it */
	__u32 hook_ifindex;   /* the interface to which our programs are attached */
	__u32 flow_hash;      /* by which a device picks a transmit queue */
	__u16 vlan;
	__u16 port;
	__u8 macs[12]; /* destination, then source */
} __attribute__((aligned(8)));

/* A datagram client, or a TCP client for cut-through. The key is its id, as in its frames. */
struct session {
	__u64 client;       /* first, so that it changes first if the map reuses the memory */
	struct path path;
	__u64 secret_high;
	__u32 secret_low;
	__u32 token;        /* which an ack for it must show */
	__u32 account;      /* the root of its account's patterns in the table */
	__u32 role;         /* the root of its publish rules in the table; 0 if it has none */
	__u32 counter_slot; /* an index into `session_counters` */
	__u32 stream;       /* a TCP client's index into `streams`; else 0 */
	__u16 max_frame;    /* that it can be sent; 0 while its neighbour is unresolved */
	__u16 max_payload;  /* that it may publish in a frame */
	__u8 is_ipv6;
	__u8 echo;
	__u8 features;
};

/* A subscription whose UNSUB count is used up, and which the core is to end. */
struct spent {
	__u64 client;
	__u64 sid;
};

/*
 * bcc writes a parser for each map's value, which takes a minute if that has large arrays of
 * numbers. So such a value is declared as bytes.
 */
#define DECLARE_AS_BYTES(name) struct name##_bytes { char bytes[sizeof(struct name)]; }

DECLARE_AS_BYTES(fence);
DECLARE_AS_BYTES(table_head);

BPF_ARRAY(settings, struct settings, 1);
BPF_PERCPU_ARRAY(counters, struct counters, 1);
BPF_HASH(native_interfaces, __u32, __u8, 256); /* the ifindexes on which XDP is native */
BPF_F_TABLE("hash", __u32, struct session, sessions, MAX_SESSIONS, BPF_F_NO_PREALLOC);
BPF_F_TABLE("array", int, struct fence_bytes, fence, 1, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct session_counter, session_counters, MAX_SESSIONS, BPF_F_MMAPABLE);
BPF_RINGBUF_OUTPUT(spent_subscriptions, 64);

BPF_F_TABLE("array", int, struct table_head_bytes, table_head, 1, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct node, node_segment, SEGMENT_SLOTS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", int, struct receiver, receiver_segment, SEGMENT_SLOTS, BPF_F_MMAPABLE);
BPF_ARRAY_OF_MAPS(nodes, "node_segment", MAX_SEGMENTS);
BPF_ARRAY_OF_MAPS(receivers, "receiver_segment", MAX_SEGMENTS);

#endif
