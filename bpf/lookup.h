/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Checks a frame and finds its patterns, or why userspace must. Start at `decide`. */
#ifndef SUBDUCT_LOOKUP_H
#define SUBDUCT_LOOKUP_H

#include "match.h"

/* How a packet came in. */
struct ingress {
	__u32 size;
	__u32 ifindex;
	__u16 vlan;
	bool vlan_is_known; /* A tag that the device took out is hidden from XDP. */
};

struct decision {
	struct match match;
	__u64 sent_ns;     /* when a reliable frame was first sent */
	__u64 previous_ns; /* likewise, the frame before it on its subject */
	__u32 only;
	__u32 answer_to;   /* the session that gets the receipt, or the ack */
	__u32 skip_client; /* the publisher, if it asked for no echo */
	__u32 account;     /* this and the next three are copied from the publisher's session */
	__u32 role;
	__u32 counter_slot;
	__u16 vlan;
	__u16 payload_bytes;
	__u16 max_payload; /* the publisher's */
	__u16 frame_bytes;
	__u16 plain_bytes; /* without any trailer */
	__u16 trailer_sum; /* of its last two fields */
	__u8 flags;
	__u8 is_ipv6;
	__u8 is_ack;
	__u8 messages;
	__u8 is_request;
};

/* Whether a change of the session has yet to reach its map. See fence.h. */
static __always_inline bool is_fenced(__u32 client)
{
	int zero = 0;
	struct fence *zones = (void *)fence.lookup(&zero);
	__u32 zone = session_zone(client);

	return !zones || READ_ONCE(zones->changed[zone]) != READ_ONCE(zones->installed[zone]);
}

static __always_inline bool matches_session(struct session *session, struct packet *packet,
					    struct ingress *ingress)
{
	struct datagram *datagram = packet->datagram;
	struct path *path = &session->path;
	__u32 *addresses = addresses_of(packet);
	__u64 differs = (session->secret_low ^ datagram->frame.secret_low) |
			(session->secret_high ^ datagram->frame.secret_high) |
			(path->port ^ datagram->udp.source) |
			(path->hook_ifindex ^ ingress->ifindex);

	/* The path leads back to the client, so its two addresses are the other way round. */
	if (packet->is_ipv6) {
#pragma unroll
		for (int word = 0; word < 8; word++)
			differs |= path->addresses[word ^ 4] ^ addresses[word];
	} else {
		differs |= (path->addresses[1] ^ addresses[0]) |
			   (path->addresses[0] ^ addresses[1]);
	}
	return !differs && session->is_ipv6 == packet->is_ipv6 &&
	       (!ingress->vlan_is_known || path->vlan == ingress->vlan);
}

/* The map may give a removed session's memory to another at once, so ask this after reading one. */
static __always_inline bool is_still_of(struct session *session, __u32 client,
					struct decision *decision)
{
	read_barrier(&decision->match);
	return READ_ONCE(session->client) == client;
}

static __always_inline enum fallback authenticate(struct packet *packet, struct ingress *ingress,
						  struct decision *decision)
{
	__u32 publisher = packet->datagram->frame.publisher;

	if (is_fenced(publisher))
		return FALLBACK_PENDING_CHANGE;

	struct session *session = sessions.lookup(&publisher);

	if (!session || !matches_session(session, packet, ingress))
		return FALLBACK_UNKNOWN_SESSION;
	if (!flags_are_valid(packet->datagram->frame.flags, session->features))
		return FALLBACK_MALFORMED;
	decision->answer_to = publisher;
	decision->skip_client = publisher & (session->echo - 1); /* 0 with echo, and no branch */
	decision->account = session->account;
	decision->role = session->role;
	decision->max_payload = session->max_payload;
	decision->counter_slot = session->counter_slot;
	decision->vlan = session->path.vlan;
	return is_still_of(session, publisher, decision) ? FALLBACK_NONE : FALLBACK_PENDING_CHANGE;
}

static __always_inline bool begins_with(__u8 *text, const char word[4])
{
	return *(__u32 *)text == (word[0] | word[1] << 8 | word[2] << 16 | word[3] << 24);
}

/* nats-server keeps some reply subjects for itself, and the core refuses those. */
static __always_inline bool is_reserved_reply(__u8 *reply)
{
	return begins_with(reply, "_R_.") | begins_with(reply, "_GR_") | begins_with(reply, "$JS.");
}

static __always_inline bool reply_may_be_reserved(struct frame_header *frame, void *end)
{
	__u8 *reply = (__u8 *)(frame + 1) + READ_ONCE(frame->subject_len);

	if (READ_ONCE(frame->reply_len) < 4 || (void *)(reply + 4) > end)
		return false;
	return is_reserved_reply(reply);
}

static __always_inline bool is_system_subject(struct walk *walk)
{
	__u8 *token = (__u8 *)&walk->labels[1];

	return token[4] == '.' && begins_with(token, "_SYS") | begins_with(token, "_GR_");
}

/* An ack goes to the session that it names, if it shows the token from that one's frames. */
static __always_inline enum fallback decide_ack(struct packet *packet, struct decision *decision)
{
	struct frame_header *frame = &packet->datagram->frame;
	__u32 target = frame->sequence;

	if (frame->flags | frame->subject_len | frame->reply_len | (frame->count ^ 1) ||
	    frame_size(packet) > FRAME_MAX_ACK_BYTES)
		return FALLBACK_MALFORMED;
	if (is_fenced(target))
		return FALLBACK_PENDING_CHANGE;

	struct session *session = sessions.lookup(&target);

	if (!session || !session->token || session->token != frame->sequence >> 32)
		return FALLBACK_UNKNOWN_SESSION;
	decision->is_ack = true;
	decision->answer_to = target;
	return session->is_ipv6 == packet->is_ipv6 ? FALLBACK_NONE : FALLBACK_MIXED_FAMILIES;
}

/* The trailer gives ages and not times, so the publisher needs no common clock. */
static __always_inline bool read_trailer(struct packet *packet, struct decision *decision)
{
	struct frame_trailer *trailer = trailer_at(packet, decision->plain_bytes);
	__u64 now_ns = bpf_ktime_get_ns();

	if (!trailer)
		return false;
	decision->sent_ns = now_ns - trailer->age_us * 1000ull;
	decision->previous_ns = now_ns - trailer->previous_age_us * 1000ull;
	decision->only = trailer->only;
	decision->trailer_sum = fold((__u64)trailer->total + trailer->balance);
	return true;
}

/* The packet's part of a decision. Nothing edits the packet. */
static __always_inline enum fallback read_frame(struct packet *packet, struct ingress *ingress,
						struct walk *walk, struct decision *decision)
{
	struct frame_header *frame = &packet->datagram->frame;
	__u32 has_trailer;
	enum fallback reason;

	if (!has_whole_header(packet))
		return FALLBACK_MALFORMED;
	if ((reason = check_ip(packet, ingress->size)) || (reason = check_frame_header(packet)) ||
	    (reason = authenticate(packet, ingress, decision)))
		return reason;
	decision->is_ipv6 = packet->is_ipv6;
	decision->flags = frame->flags & ~FRAME_FIRST;
	decision->frame_bytes = frame_size(packet);
	has_trailer = (frame->flags & FRAME_RELIABLE) / FRAME_RELIABLE; /* with no branch */
	decision->plain_bytes = frame_size(packet) - has_trailer * sizeof(struct frame_trailer);
	if (!reply_is_valid(frame, packet->end) ||
	    !payloads_are_valid(frame, packet->end, READ_ONCE(decision->plain_bytes)))
		return FALLBACK_MALFORMED;
	if (READ_ONCE(frame->kind) == FRAME_ACK)
		return decide_ack(packet, decision);
	if ((reason = read_subject((__u8 *)(frame + 1), &frame->subject_len, packet->end, walk)))
		return reason;
	if (is_system_subject(walk) || reply_may_be_reserved(frame, packet->end))
		return FALLBACK_PUBLISH_RIGHTS;
	if (READ_ONCE(frame->flags) & FRAME_RELIABLE && !read_trailer(packet, decision))
		return FALLBACK_MALFORMED;
	decision->messages = READ_ONCE(frame->count);
	decision->is_request = READ_ONCE(frame->reply_len);
	decision->payload_bytes = decision->plain_bytes - sizeof(*frame) -
				  READ_ONCE(frame->subject_len) - READ_ONCE(frame->reply_len) -
				  2 * decision->messages;
	/* Only the core can tell whether one of several payloads is too large. */
	if (decision->payload_bytes > decision->max_payload)
		return FALLBACK_FRAME_TOO_LARGE;
	return FALLBACK_NONE;
}

/* Comes before the session is read, whose role is in the table. */
static __always_inline void begin_decision(struct table_head *head, struct decision *decision)
{
	struct match *match = &decision->match;

	__builtin_memset(&match->since, 0, sizeof(*decision) - sizeof(match->lists));
	begin_reading(head, match);
}

static __always_inline bool may_publish(struct decision *decision)
{
	__u32 *counts = decision->match.counts;

	return !decision->role || (counts[KIND_ALLOW] && !counts[KIND_DENY]);
}

static __always_inline enum fallback decide(struct packet *packet, struct ingress *ingress,
					    struct settings *config, struct table_head *head,
					    struct decision *decision)
{
	int zero = 0;
	struct walk *walk = (void *)walks.lookup(&zero);
	struct match *match = &decision->match;
	enum fallback reason;

	if (!walk)
		return FALLBACK_MALFORMED;
	begin_decision(head, decision);
	if ((reason = read_frame(packet, ingress, walk, decision)) || READ_ONCE(decision->is_ack))
		return reason;
	if (READ_ONCE(head->missing))
		return config->table_full ? FALLBACK_TABLE_FULL : FALLBACK_PENDING_CHANGE;
	if ((reason = find_patterns(head, walk, decision->account, decision->role, match, false)))
		return reason;
	if (!may_publish(decision))
		return FALLBACK_PUBLISH_RIGHTS;
	if (match->counts[KIND_IMPORT])
		return FALLBACK_IMPORT;
	if (match->counts[KIND_STREAM_MEMBER])
		return FALLBACK_STREAM_MEMBER;
	return count_receivers(match) > config->max_fanout ? FALLBACK_FANOUT_LIMIT : FALLBACK_NONE;
}

#endif
