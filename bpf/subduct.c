/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The XDP and TC programs. Both parse a packet (packet.h), check its frame (lookup.h), match its
 * subject (match.h), list its receivers (receivers.h), plan a copy for each (delivery.h) and
 * readdress it (rewrite.h). Start at subduct_xdp in xdp.h.
 *
 * A program either serves all of a frame's datagram receivers, or passes the frame up to userspace
 * untouched. So any mix of the programs delivers once, even in the middle of a mode switch.
 */
#define BPF_LICENSE Dual MIT/GPL

#include "tc.h"
#include "xdp.h"
