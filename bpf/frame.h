/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The datagram frame (docs/reference/frame.md). The BPF programs and the compiled modules share this file. */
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

enum frame_kind {
	FRAME_PUB = 1,
	FRAME_MSG = 2,
	FRAME_HELLO = 3,
	FRAME_CHALLENGE = 4,
	FRAME_PROOF = 5,
	FRAME_READY = 6,
	FRAME_PING = 7,
	FRAME_PONG = 8,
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
			__u64 sid;
		} __attribute__((packed));
	};
} __attribute__((packed));

#endif
