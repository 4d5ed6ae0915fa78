/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the core and the programs share about sessions, which the control plane writes to a map.
 *
 * The fence keeps the kernel from trusting a stale session. The core raises `changed` in a
 * session's zone the moment that the session ends or its permissions change, and the control plane
 * copies the value to `installed` once the map shows it. While the two differ, its frames go up.
 */
#ifndef SUBDUCT_FENCE_H
#define SUBDUCT_FENCE_H

#include <linux/types.h>

#define SESSION_ZONES 4096
#define MAX_SESSIONS 65536

struct fence {
	__u32 changed[SESSION_ZONES];
	__u32 installed[SESSION_ZONES];
};

struct session_counter {
	__u64 messages; /* that the kernel has taken from the session */
	__u64 bytes;
	__u64 spent; /* subscriptions of the session whose UNSUB count the kernel has used up */
};

static inline __attribute__((always_inline)) __u32 session_zone(__u32 publisher)
{
	return publisher % SESSION_ZONES;
}

#endif
