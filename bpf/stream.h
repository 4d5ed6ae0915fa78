/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the core and the programs of cut_through/ share about a client's TCP connection.
 *
 * Each direction has a gate, and only its holder may move that direction on. A program takes an
 * open gate for the length of one packet, and falls back if it cannot. The connection's worker
 * closes a gate before it reads an operation or writes a byte, and opens it at the end of its turn.
 * So the bytes of each direction have one order, whoever handles them.
 */
#ifndef SUBDUCT_STREAM_H
#define SUBDUCT_STREAM_H

#include <linux/types.h>

#define MAX_STREAMS 2048 /* The slot 0 stands for none. */
#define MAX_STREAM_WORKERS 64
#define MAX_SID_BYTES 8
#define MAX_PUB_BYTES 2048
#define EARLY_RING_BYTES 16384
#define MAX_AHEAD_BYTES 65536 /* by which early segments may lead the stack's own */

enum gate {
	GATE_UNUSED,
	GATE_BUSY,    /* The worker is reading or writing, or has part of an operation. */
	GATE_STRICT,  /* Each message needs the worker, as a verbose client's does. */
	GATE_CLOSING,
	GATE_OPEN,
	GATE_HELD,    /* by a program, which adds the number of its CPU */
};

enum reading {
	LAST_PASSED_UP, /* The client's latest segment was not served. */
	LAST_SERVED,
	READING_LAZILY, /* Its socket does not wake the worker, so a program must. */
};

/* All that ends in _seq is a TCP sequence number. "Sent" and "received" are from the broker's side. */
struct stream {
	__u64 input_gate;
	__u64 output_gate;
	__u64 reading;

	/* Under the input gate. */
	__u64 served_bytes; /* of whole PUBs, which the worker is to read and skip */
	__u64 messages_in;
	__u64 bytes_in;
	__u32 next_received_seq;
	__u32 max_line;
	__u32 max_payload;
	__u32 unacked_pubs;

	/* Under the output gate. */
	__u64 early_bytes;  /* that programs have put in its ring */
	__u32 next_sent_seq;
	__u32 early_end_seq;
	__u32 planned_bytes; /* by the program that holds the gate */
	__u32 overhang;      /* of the last message that began in the ring and ended behind it */

	/* The worker's. It changes the last two only while both gates are closed. */
	__u64 copied_bytes; /* from the ring to the connection's output */
	__u8 is_released;   /* It has closed the socket. */
	__u8 echo;
	__u8 headers;

	/* Fixed by the control plane. */
	__u8 worker;
	__u32 client;
	__u32 first_received_seq;
	__u32 first_sent_seq; /* of the first byte that the worker wrote */
	__u8 window_shift;
	__u8 peer_window_shift;
	__u8 has_timestamps;

	/* What the programs have seen. These only hold a segment back, and never decide its bytes. */
	__u8 is_replaced;   /* A new connection has its addresses and ports. */
	__u8 is_watched;    /* The worker catches up with it every few milliseconds. */
	__u8 has_no_delay;  /* It sends a small segment while another is unacknowledged. */
	/*
	 * The stack has sent through the programs since they were attached. Otherwise what follows is
	 * out of date, or the wire has other packets than the socket, as behind NAT or IPsec.
	 */
	__u8 is_seen;
	__u32 stack_sent_seq;
	__u32 acked_seq;
	__u32 window_end_seq;
	__u32 timestamp_offset; /* from the clock's milliseconds, and never more than the stack's */
	__u32 peer_acked_seq;
	__u32 peer_window_end_seq;
	__u32 peer_timestamp;
	__u64 last_segment_ns;
};

/* The MSGs that were sent early, until the worker has copied them. None is cut in two. */
struct early_ring {
	char bytes[EARLY_RING_BYTES + MAX_PUB_BYTES + 320]; /* The last are for the verifier. */
};

struct stream_worker {
	__u64 is_serving; /* The control plane's switch. */
	__u64 is_overloaded;
	__u64 handoffs; /* from other workers, whose messages an early one must not overtake */
	__u64 padding[5]; /* to a cache line */
};

/* Whether the client may have bytes that the stack has yet to send. */
static inline __attribute__((always_inline)) int is_ahead_of(const struct stream *stream, __u32 seq)
{
	return *(const volatile __u32 *)&stream->early_end_seq - seq - 1 < MAX_AHEAD_BYTES;
}

#endif
