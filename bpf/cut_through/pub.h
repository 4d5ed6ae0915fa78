/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Checks that a segment is sound and is one PUB, and finds who wants it. The core must agree. */
#ifndef SUBDUCT_CUT_PUB_H
#define SUBDUCT_CUT_PUB_H

#include "state.h"

#define PACKET_FOR_HOST 0
#define NOT_A_NUMBER 0xffff

/* Whether it has no flag and no option but the usual ones. */
static __always_inline bool is_plain(struct __sk_buff *skb, struct segment *segment,
				     struct stream *stream)
{
	__u32 tcp_bytes = stream->has_timestamps ? sizeof(struct tcp_header) : BARE_TCP_BYTES;
	__u8 version = *(__u8 *)&segment->ip;

	if (segment->is_ipv6 ? version >> 4 != 6 : version != 0x45)
		return false;
	return skb->pkt_type == PACKET_FOR_HOST && (segment->tcp.flags & ~FLAG_PSH) == FLAG_ACK &&
	       segment->tcp.words == tcp_bytes << 2 &&
	       segment->has_timestamp == stream->has_timestamps &&
	       segment->payload_at + segment->size == skb->len;
}

/* A sender on this machine leaves the sum to a device. The helper leaves such a field alone. */
static __always_inline bool find_checksum_state(struct __sk_buff *skb, struct cut *cut)
{
	__u32 at = cut->segment.tcp_at + __builtin_offsetof(struct tcp_header, check);
	__u16 before, after;

	if (bpf_skb_load_bytes(skb, at, &before, sizeof(before)) ||
	    bpf_l4_csum_replace(skb, at, 0, 1, sizeof(before)) ||
	    bpf_skb_load_bytes(skb, at, &after, sizeof(after)))
		return false;
	cut->is_checksum_unfinished = before == after;
	return before == after || !bpf_skb_store_bytes(skb, at, &before, sizeof(before), 0);
}

/* Copies the packet, which `send.h` will write over, and checks its sums as the stack will. */
static __always_inline enum cut_fallback load_packet(struct __sk_buff *skb, struct cut *cut)
{
	struct segment *segment = &cut->segment;
	__u64 header_bytes = segment->payload_at, size = segment->size;

	barrier_var(header_bytes);
	barrier_var(size);
	if (!header_bytes || header_bytes > sizeof(cut->headers) || !size || size > MAX_PUB_BYTES ||
	    !find_checksum_state(skb, cut) || bpf_skb_load_bytes(skb, 0, cut->headers, header_bytes) ||
	    bpf_skb_load_bytes(skb, header_bytes, cut->payload, size))
		return CUT_UNUSUAL_SEGMENT;
	if (!segment->is_ipv6 && negate(sum_ipv4_header(&segment->ip.v4)))
		return CUT_BAD_CHECKSUM;
	if (cut->is_checksum_unfinished)
		return CUT_NONE;

	/* `segment` is as it came, before any change to its ACK. */
	__u64 sum = sum_pseudo_header(cut->flow.addresses, skb->len - segment->tcp_at) +
		    sum_tcp_header(&segment->tcp, segment->has_timestamp) +
		    sum_bytes(cut->payload, size);

	return negate(sum) ? CUT_BAD_CHECKSUM : CUT_NONE;
}

static __always_inline __u8 *payload_at(struct cut *cut, __u64 at)
{
	barrier_var(at);
	return &cut->payload[at % MAX_PUB_BYTES];
}

static __always_inline __u32 blank_at(struct cut *cut, __u64 index)
{
	barrier_var(index);
	return READ_ONCE(cut->blanks[index % MAX_BLANKS]);
}

/* Notes the spaces of the first line, and the byte that ends it. */
static __always_inline bool find_blanks(struct cut *cut)
{
	WRITE_ONCE(cut->blank_count, 0);
#pragma nounroll
	for (__u64 at = 0; at < MAX_LINE_BYTES; at++) {
		barrier_var(at);

		__u32 byte = cut->payload[at], count = READ_ONCE(cut->blank_count);

		cut->blanks[count % MAX_BLANKS] = at;
		WRITE_ONCE(cut->blank_count, count + ((__u64)byte - ' ' - 1 >> 63));
		if (byte < ' ')
			return true;
	}
	return false;
}

/* Of the word before this blank: up to four digits, with no leading zero. */
static __always_inline __u32 number_before(struct cut *cut, __u32 blank)
{
	__u32 start = blank_at(cut, blank - 1) + 1, digits = blank_at(cut, blank) - start, number = 0;
	__u8 *word = payload_at(cut, start);

	if (!digits || digits > 4 || (digits > 1 && word[0] == '0'))
		return NOT_A_NUMBER;
#pragma unroll
	for (__u32 at = 0; at < 4; at++) {
		if (at == digits)
			break;
		if ((__u8)(word[at] - '0') > 9)
			return NOT_A_NUMBER;
		number = number * 10 + (__u8)(word[at] - '0');
	}
	return number;
}

static __always_inline bool is_line_end(__u8 *at)
{
	return at[0] == '\r' && at[1] == '\n';
}

/* Takes what the core's fast parser takes: single spaces, or two behind the subject. */
static __always_inline enum cut_fallback parse_pub(struct cut *cut, struct stream *publisher)
{
	cut->has_headers = cut->payload[0] == 'H';
	if (!begins_with(payload_at(cut, READ_ONCE(cut->has_headers)), "PUB ") || !find_blanks(cut))
		return CUT_NOT_A_LONE_PUB;

	__u32 has_headers = READ_ONCE(cut->has_headers), last = READ_ONCE(cut->blank_count) - 1;
	__u32 subject_size = blank_at(cut, 1) - blank_at(cut, 0) - 1;
	__u32 before_tail = 2 - is_not_zero(blank_at(cut, 2) - blank_at(cut, 1) - 1);
	__u32 replies = last - before_tail - 1 - has_headers, line_bytes = blank_at(cut, last) + 2;
	__u32 tail_at = blank_at(cut, before_tail) + 1;

	if (replies > 1 || blank_at(cut, before_tail + 1) == tail_at || !subject_size ||
	    !is_line_end(payload_at(cut, line_bytes - 2)))
		return CUT_NOT_A_LONE_PUB;

	__u32 size = number_before(cut, last);

	if (line_bytes + size + 2 != cut->segment.size ||
	    !is_line_end(payload_at(cut, line_bytes + size)) ||
	    (has_headers && (!publisher->headers || number_before(cut, last - 1) - 1 >= size)) ||
	    size > publisher->max_payload || line_bytes > publisher->max_line)
		return CUT_NOT_A_LONE_PUB;
	if (subject_size > MAX_SUBJECT_BYTES)
		return CUT_UNUSUAL_SUBJECT;
	if (replies && is_reserved_reply(payload_at(cut, tail_at)))
		return CUT_PUBLISH_RIGHTS;
	cut->subject_size = subject_size;
	cut->tail_at = tail_at;
	cut->is_request = replies;
	cut->message_bytes = size;
	return CUT_NONE;
}

/* Copies the publisher's role and path, if its session is current and this packet is on that path. */
static __always_inline enum cut_fallback find_session(struct __sk_buff *skb, struct cut_state *state)
{
	struct decision *decision = &state->route->decision;
	__u32 client = state->publisher->client;

	if (is_fenced(client))
		return CUT_PENDING_CHANGE;

	struct session *session = sessions.lookup(&client);

	if (!session || session->stream != state->cut->slot || !session->max_frame ||
	    session->path.hook_ifindex != skb->ifindex ||
	    session->path.vlan != (skb->vlan_tci & VLAN_ID_MASK & -skb->vlan_present))
		return CUT_UNKNOWN_NEIGHBOUR;
	state->cut->publisher_path = session->path;
	decision->account = session->account;
	decision->role = session->role;
	decision->skip_client = client & (state->publisher->echo - 1);
	return is_still_of(session, client, decision) ? CUT_NONE : CUT_PENDING_CHANGE;
}

static __always_inline enum cut_fallback match_pub(struct __sk_buff *skb, struct cut_state *state)
{
	int zero = 0;
	struct walk *walk = (void *)walks.lookup(&zero);
	struct decision *decision = &state->route->decision;
	struct match *match = &decision->match;
	struct cut *cut = state->cut;
	enum cut_fallback reason;

	begin_decision(state->head, decision);
	decision->messages = 1;
	if ((reason = find_session(skb, state)))
		return reason;

	__u8 *subject = &cut->payload[sizeof("PUB") + READ_ONCE(cut->has_headers) % 2];

	if (!walk || read_subject(subject, &cut->subject_size, subject + MAX_SUBJECT_BYTES, walk))
		return CUT_UNUSUAL_SUBJECT;
	if (is_system_subject(walk))
		return CUT_PUBLISH_RIGHTS;
	if (READ_ONCE(state->head->missing))
		return CUT_PENDING_CHANGE;

	enum fallback failure =
		find_patterns(state->head, walk, decision->account, decision->role, match, true);

	if (failure)
		return failure == FALLBACK_PENDING_CHANGE ? CUT_PENDING_CHANGE : CUT_UNUSUAL_SUBJECT;
	if (!may_publish(decision))
		return CUT_PUBLISH_RIGHTS;
	if (match->counts[KIND_IMPORT])
		return CUT_IMPORT;
	if (count_receivers(match) ||
	    match->counts[KIND_STREAM] + match->counts[KIND_STREAM_MEMBER] != match->early_count)
		return CUT_OTHER_SUBSCRIBER;
	return match->early_count > MAX_EARLY_RECEIVERS ? CUT_FANOUT_LIMIT : CUT_NONE;
}

#endif
