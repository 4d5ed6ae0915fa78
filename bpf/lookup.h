/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Decides who gets a frame, or why userspace must. Start at `decide`. Nothing edits the packet. */
#ifndef SUBDUCT_LOOKUP_H
#define SUBDUCT_LOOKUP_H

#include "packet.h"

#define HOT_WINDOW_NS 1000000000 /* A subject turns hot with HOT_MESSAGES in this time. */

/* How a packet came in. */
struct ingress {
	__u32 size;
	__u32 ifindex;
	__u16 vlan;
	bool vlan_is_known; /* A tag that the device took out is hidden from XDP. */
};

struct decision {
	struct receiver_set set;
	__u64 sent_ns;     /* when a reliable frame was first sent */
	__u64 previous_ns; /* likewise, the frame before it on its subject */
	__u32 only;
	__u32 answer_to;   /* the session that gets the receipt, or the ack */
	__u32 skip_client; /* the publisher, if it asked for no echo */
	__u32 role;        /* this and the next two are copied from the publisher's session */
	__u32 counter_slot;
	__u16 vlan;
	__u16 payload_bytes;
	__u16 frame_bytes;
	__u16 plain_bytes; /* without any trailer */
	__u16 trailer_sum; /* of its last two fields */
	__u8 flags;
	__u8 is_ack;
	__u8 messages;
	__u8 is_request;
	struct key key;
};

/* Whether a change in the zone has yet to reach the maps. See fence.h. */
static __always_inline __u32 is_raised(struct fence *zones, __u32 zone)
{
	return READ_ONCE(zones->changed[zone]) ^ READ_ONCE(zones->installed[zone]);
}

static __always_inline bool matches_session(struct session *session, struct packet *packet,
					    struct ingress *ingress)
{
	struct datagram *datagram = packet->datagram;
	__u32 *addresses = addresses_of(packet);
	__u64 differs = (session->secret_low ^ datagram->frame.secret_low) |
			(session->secret_high ^ datagram->frame.secret_high) |
			(session->port ^ datagram->udp.source) |
			(session->hook_ifindex ^ ingress->ifindex);

#pragma unroll
	for (int word = 0; word < 8; word++)
		if (word < 2 || packet->is_ipv6)
			differs |= session->addresses[word] ^ addresses[word];
	return !differs && session->is_ipv6 == packet->is_ipv6 &&
	       (!ingress->vlan_is_known || session->vlan == ingress->vlan);
}

static __always_inline enum fallback authenticate(struct packet *packet, struct ingress *ingress,
						  struct fence *zones, struct decision *decision)
{
	__u32 publisher = packet->datagram->frame.publisher;

	if (is_raised(zones, session_zone(publisher)))
		return FALLBACK_PENDING_CHANGE;

	struct session *session = sessions.lookup(&publisher);

	if (!session || !matches_session(session, packet, ingress))
		return FALLBACK_UNKNOWN_SESSION;
	if (!flags_are_valid(packet->datagram->frame.flags, session->self.features))
		return FALLBACK_MALFORMED;
	decision->answer_to = publisher;
	decision->skip_client = publisher & (session->echo - 1); /* 0 with echo, and no branch */
	decision->role = session->role;
	decision->counter_slot = session->counter_slot;
	decision->vlan = session->vlan;
	return FALLBACK_NONE;
}

/* In one pass: copies the subject into the key, counts its tokens, and checks the fence. */
static __always_inline enum fallback read_subject(struct frame_header *frame, void *end,
						  struct fence *zones, struct key *key,
						  __u32 *tokens)
{
	__u8 *subject = (__u8 *)(frame + 1);
	__u32 hash = ZONE_START;
	__u32 raised = is_raised(zones, zone_of(hash));
	__u8 previous = '.';

#pragma nounroll
	for (__u64 at = 0; at < KEY_BYTES; at++) {
		barrier_var(at);
		if (at == READ_ONCE(frame->subject_len)) {
			key->text[at] = ' ';
			break;
		}
		if ((void *)(subject + at + 1) > end)
			return FALLBACK_MALFORMED;

		__u8 byte = subject[at];

		if (byte <= ' ')
			return FALLBACK_MALFORMED;
		if (byte == '.') {
			if (previous == '.')
				return FALLBACK_UNUSUAL_SUBJECT;
			raised |= is_raised(zones, zone_of(hash));
			*tokens += 1;
		}
		key->text[at] = previous = byte;
		hash = zone_step(hash, byte);
	}
	if (previous == '.')
		return FALLBACK_UNUSUAL_SUBJECT;
	key->bits = 8 * (frame->subject_len + 1);
	return raised | is_raised(zones, zone_of(hash)) ? FALLBACK_PENDING_CHANGE : FALLBACK_NONE;
}

static __always_inline bool begins_with(__u8 *text, const char word[4])
{
	return *(__u32 *)text == (word[0] | word[1] << 8 | word[2] << 16 | word[3] << 24);
}

/* nats-server keeps some reply subjects for itself, and the core refuses those. */
static __always_inline bool reply_may_be_reserved(struct frame_header *frame, void *end)
{
	__u8 *reply = (__u8 *)(frame + 1) + READ_ONCE(frame->subject_len);

	if (READ_ONCE(frame->reply_len) < 4 || (void *)(reply + 4) > end)
		return false;
	return begins_with(reply, "_R_.") | begins_with(reply, "_GR_") | begins_with(reply, "$JS.");
}

/* Whether the table proves that the publisher may publish here. If not, userspace judges. */
static __always_inline bool may_publish(struct decision *decision, __u32 tokens)
{
	int zero = 0;

	if (decision->key.text[4] == '.' &&
	    begins_with(decision->key.text, "_SYS") | begins_with(decision->key.text, "_GR_"))
		return false;
	if (!decision->role)
		return true;

	struct permission_key *query = permission_query.lookup(&zero);

	if (!query)
		return false;
	query->bits = 8 * sizeof(query->role) + decision->key.bits;
	query->role = decision->role;
	__builtin_memcpy(query->text, decision->key.text, KEY_BYTES);

	__u64 *token_counts = permissions.lookup(query);

	return token_counts && *token_counts >> ((tokens - 1) & 63) & 1;
}

static __always_inline enum fallback check_receiver_set(struct packet *packet,
							struct decision *decision)
{
	struct receiver_set *set = &decision->set;

	if (!set->count)
		return set->fallback;
	if (frame_size(packet) > set->max_frame)
		return FALLBACK_FRAME_TOO_LARGE;
	if (set->is_ipv6 != packet->is_ipv6)
		return FALLBACK_MIXED_FAMILIES;
	if (decision->flags & FRAME_HEADERS & ~set->features)
		return FALLBACK_HEADERS;
	/* If the publisher is in the queue group, skipping it would lose its share of messages. */
	if (set->has_no_echo_member && decision->skip_client)
		return FALLBACK_NO_ECHO_MEMBER;
	return FALLBACK_NONE;
}

/* An ack goes to the session that it names, if it shows the token from that one's frames. */
static __always_inline enum fallback decide_ack(struct packet *packet, struct fence *zones,
						struct decision *decision)
{
	struct frame_header *frame = &packet->datagram->frame;
	__u32 target = frame->sequence;

	if (frame->flags | frame->subject_len | frame->reply_len | (frame->count ^ 1) ||
	    frame_size(packet) > FRAME_MAX_ACK_BYTES)
		return FALLBACK_MALFORMED;
	if (is_raised(zones, session_zone(target)))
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

static __always_inline enum fallback decide(struct packet *packet, struct ingress *ingress,
					    struct settings *config, struct decision *decision)
{
	int zero = 0;
	struct fence *zones = fence.lookup(&zero);
	struct frame_header *frame = &packet->datagram->frame;
	__u32 tokens = 1, has_trailer;
	enum fallback reason;

	if (!zones || !has_whole_header(packet))
		return FALLBACK_MALFORMED;
	if ((reason = check_ip(packet, ingress->size)) || (reason = check_frame_header(packet)) ||
	    (reason = authenticate(packet, ingress, zones, decision)))
		return reason;
	decision->flags = frame->flags & ~FRAME_FIRST;
	decision->frame_bytes = frame_size(packet);
	has_trailer = (frame->flags & FRAME_RELIABLE) / FRAME_RELIABLE; /* with no branch */
	decision->plain_bytes = frame_size(packet) - has_trailer * sizeof(struct frame_trailer);
	if (!reply_is_valid(frame, packet->end) ||
	    !payloads_are_valid(frame, packet->end, READ_ONCE(decision->plain_bytes)))
		return FALLBACK_MALFORMED;
	if (READ_ONCE(frame->kind) == FRAME_ACK)
		return decide_ack(packet, zones, decision);
	/* Check the fence before the table. In the other order, a stale answer could slip by. */
	if ((reason = read_subject(frame, packet->end, zones, &decision->key, &tokens)))
		return reason;
	if (!may_publish(decision, tokens) || reply_may_be_reserved(frame, packet->end))
		return FALLBACK_PUBLISH_RIGHTS;
	if (config->table_full)
		return FALLBACK_TABLE_FULL;
	if (READ_ONCE(frame->flags) & FRAME_RELIABLE && !read_trailer(packet, decision))
		return FALLBACK_MALFORMED;

	struct entry *entry = entries.lookup(&decision->key);

	decision->messages = READ_ONCE(frame->count);
	decision->is_request = READ_ONCE(frame->reply_len);
	decision->payload_bytes = decision->plain_bytes - sizeof(*frame) -
				  READ_ONCE(frame->subject_len) - READ_ONCE(frame->reply_len) -
				  2 * decision->messages;
	if (entry)
		decision->set = tokens == entry->tokens ? entry->exact : entry->deeper;
	return check_receiver_set(packet, decision);
}

/* Reports a subject that turns hot. Only the last program to see a frame calls this. */
static __always_inline void track_usage(struct decision *decision)
{
	if (!(decision->set.approximate | decision->set.hot))
		return;

	__u64 now_ns = bpf_ktime_get_coarse_ns();
	struct usage unused = {};
	struct usage *usage = subject_usage.lookup_or_try_init(&decision->key, &unused);

	if (!usage)
		return;
	usage->used_ns = now_ns;
	if (decision->set.hot)
		return;
	if (now_ns - usage->window_start_ns > HOT_WINDOW_NS) {
		usage->window_start_ns = now_ns;
		usage->messages = 0;
	}

	__u64 before = usage->messages;

	usage->messages = before + decision->messages;
	if (before < HOT_MESSAGES && before + decision->messages >= HOT_MESSAGES)
		hot_subjects.ringbuf_output(&decision->key, sizeof(decision->key), 0);
}

#endif
