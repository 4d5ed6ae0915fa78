/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The fence keeps the kernel from giving stale answers. The core shares this file.
 *
 * A subscription's zone is the hash of its literal prefix: the tokens before its first wildcard.
 * A subject lies in the zones of all its own prefixes, the empty one included. The core raises
 * `changed` the moment it reads a change, and the control plane copies the value to `installed`
 * once the maps show it. While the two differ, frames in that zone go up to the trie.
 */
#ifndef SUBDUCT_FENCE_H
#define SUBDUCT_FENCE_H

#include <linux/types.h>

#define ZONE_BITS 14
#define ZONES (1 << ZONE_BITS)
#define SESSION_ZONES 4096
#define ZONE_START 0x811c9dc5u /* the hash of the empty prefix */

/*
 * What the kernel has delivered to a subscription, or taken from a session. Monitoring reads these,
 * and an UNSUB with a count relies on them.
 */
#define TRAFFIC_COUNTERS (1 << 18)

struct traffic_counter {
	__u64 messages;
	__u64 bytes;
};

struct fence {
	__u32 changed[ZONES + SESSION_ZONES];
	__u32 installed[ZONES + SESSION_ZONES];
};

static inline __attribute__((always_inline)) __u32 zone_step(__u32 hash, __u8 byte)
{
	return (hash ^ byte) * 0x01000193u;
}

static inline __attribute__((always_inline)) __u32 zone_of(__u32 hash)
{
	return (hash * 0x9e3779b1u) >> (32 - ZONE_BITS);
}

/* A session has a zone too, so that its end takes effect at once. */
static inline __attribute__((always_inline)) __u32 session_zone(__u32 publisher)
{
	return ZONES + publisher % SESSION_ZONES;
}

#endif
