/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The datagram frame (docs/reference/frame.md), for the BPF programs and the compiled modules. */
#ifndef SUBDUCT_FRAME_H
#define SUBDUCT_FRAME_H

#include <linux/types.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "frames are read in place, which needs a little-endian CPU"
#endif

#define FRAME_MAGIC 0x4453 /* "SD" */
#define FRAME_VERSION 1
#define FRAME_MAX_BYTES 8192
#define FRAME_MAX_PAYLOADS 255
#define FRAME_MAX_SUBJECT 255
#define FRAME_LENGTH_BYTES 2 /* before each payload */
#define FRAME_SECRET_BYTES 12
#define FRAME_MAX_ACK_BYTES 512

enum frame_kind {
	FRAME_PUB = 1,
	FRAME_MSG = 2,
	FRAME_HELLO = 3,
	FRAME_CHALLENGE = 4,
	FRAME_PROOF = 5,
	FRAME_READY = 6,
	FRAME_PING = 7,
	FRAME_PONG = 8,
	FRAME_ACK = 9,
	FRAME_ACKED = 10,
	FRAME_LAST_REPAIR = 11,
	FRAME_RECEIPT = 12,
};

/* The first two are also the features that a session announces. The rest need FRAME_RELIABLE. */
enum frame_flag {
	FRAME_HEADERS = 1,
	FRAME_RELIABLE = 2,
	FRAME_REPAIR = 4,
	FRAME_URGENT = 8,
	FRAME_WANTS_RECEIPT = 16,
	FRAME_AFTER_STREAM = 32,
	FRAME_AFTER_GAP = 64,
	FRAME_FIRST = 128,
};

struct frame_header {
	__u16 magic;
	__u8 version;
	__u8 kind;
	__u8 count;
	__u8 subject_len;
	__u8 reply_len;
	__u8 flags;
	__u64 sequence;
	__u32 publisher;
	union {
		struct { /* toward the broker */
			__u32 secret_low;
			__u64 secret_high;
		} __attribute__((packed));
		struct { /* from the broker */
			__u16 checksum_adjustment;
			__u8 share_step; /* 0: every payload is the receiver's */
			__u8 share_start;
			__u64 sid; /* in a reliable frame, the upper half is the total weight */
		} __attribute__((packed));
	};
} __attribute__((packed));

/* Ends a reliable frame. It sums to zero, so a packet that is cut short of it keeps its checksum. */
struct frame_trailer {
	__u64 number;
	__u32 distance; /* back to the frame that it must follow; 0 for none */
	__u32 previous_age_us;
	__u32 age_us;
	__u32 only; /* the weight of the one receiver that a repair is for; 0 for all */
	__u32 token;
	__u32 total; /* TC's sum of weights, in a frame that it passes up */
	__u16 balance;
} __attribute__((packed));

enum ack_kind {
	ACK_TAKEN = 1,
	ACK_MEMBER = 2,
	ACK_GAP = 3,
	ACK_ROUTED = 4, /* This and the next come only from the broker. */
	ACK_STALLED = 5,
	ACK_UNSURE = 6,
	ACK_OF_REPAIR = 128, /* is added to any of them */
};

/* The payload of an ACK is a 4-byte window, and then these. */
struct ack_range {
	__u64 first;
	__u16 count;
	__u16 kind;
	__u32 sid;
	__u32 total;
} __attribute__((packed));

static inline __attribute__((always_inline)) int flags_are_valid(__u8 flags, __u8 features)
{
	__u8 allowed = features & FRAME_HEADERS;

	return !(flags & ~(flags & features & FRAME_RELIABLE ? allowed | ~FRAME_HEADERS : allowed));
}

/* A frame has reached all its receivers once the weights of those who said so make up its total. */
static inline __attribute__((always_inline)) __u32 weight_of(__u32 client, __u32 sid)
{
	__u64 mixed = ((__u64)client << 32 | sid) * 0x9e3779b97f4a7c15ull;

	return (__u32)(((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93ull) >> 32) ?: 1;
}

#endif
