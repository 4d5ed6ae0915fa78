"""Who may publish and subscribe to what. The kernel's table must allow no more than this does."""

from libc.stdint cimport UINT32_MAX

from subduct.core.base.span cimport SLACK, equal, span_of
from subduct.core.protocol.subjects cimport collides, is_valid_subject, literal_prefix, token_at

import itertools

serials = itertools.count(2)

cdef enum:  # What a list of rules says of a subscription, or of a message for one.
    PLAIN = 1  # A rule with no queue matches.
    SOME_QUEUE = 2
    THIS_QUEUE = 4


cdef struct Fingerprint:  # Enough of a subject to rule out most rules without comparing text.
    uint64_t token_bits  # a bit for each token, by its text and its place
    uint32_t tokens
    bint has_empty_token


cdef inline uint64_t head_of(Span text) noexcept nogil:
    cdef uint64_t head = 0
    if text.size >= 8:
        return load64(text.at)
    while text.size:
        text.size -= 1
        head = head << 8 | <unsigned char>text.at[text.size]
    return head


cdef inline uint64_t token_bit(Span token, size_t place) noexcept nogil:
    cdef uint64_t outside = <uint8_t>token.at[0] << 8 | <uint8_t>token.at[token.size - 1]
    return 1ULL << ((outside << 32 | token.size << 16 | place) * 0x9E3779B97F4A7C15ULL >> 58)


cdef inline Fingerprint fingerprint_of(Span subject) noexcept nogil:
    cdef Fingerprint fingerprint = Fingerprint(0, 0, False)
    cdef const char* end = subject.at + subject.size
    cdef Span token = token_at(subject.at, end)
    while True:
        if token.size:
            fingerprint.token_bits |= token_bit(token, fingerprint.tokens)
        else:
            fingerprint.has_empty_token = True
        fingerprint.tokens += 1
        if token.at + token.size == end:
            return fingerprint
        token = token_at(token.at + token.size + 1, end)


cdef inline Span last_token(Span subject) noexcept nogil:
    cdef size_t start = subject.size
    while start and subject.at[start - 1] != c'.':
        start -= 1
    return span(subject.at + start, subject.size - start)


cdef Span verdict_prefix(const Rules* rules, Span subject) noexcept nogil:
    """The subject up to its last dot. It is empty if a rule may end with the last token."""
    cdef Span last = last_token(subject)
    if not last.size or rules.last_tokens[last_token_slot(head_of(last))]:
        return span(NULL, 0)
    return span(subject.at, subject.size - last.size)


cdef inline bint applies(const Rule* rule, Span subject, Fingerprint fingerprint) noexcept nogil:
    cdef size_t size = rule.literal_size
    if rule.token_bits & ~fingerprint.token_bits:
        return False
    if not rule.min_tokens <= fingerprint.tokens <= rule.max_tokens:
        return False
    if size == rule.pattern.size:
        return equal(subject, rule.pattern)
    if subject.size <= size:
        return False
    if not equal(span(subject.at, size), span(rule.pattern.at, size)):
        return False
    return rule.pattern.at[size] == c'>' or collides(
        span(rule.pattern.at + size, rule.pattern.size - size),
        span(subject.at + size, subject.size - size),
        False,
    )


cdef inline bint names_queue(const Rule* rule, Span queue) noexcept nogil:
    return queue.size and (equal(rule.queue, queue) or collides(rule.queue, queue, False))


cdef inline int match_rules(
    RuleList listed, Span subject, Fingerprint fingerprint, Span queue
) noexcept nogil:
    cdef const Rule* rule
    cdef int found = 0
    for rule in listed.rules[:listed.count]:
        if applies(rule, subject, fingerprint):
            if rule.queue.size:
                found |= SOME_QUEUE | (THIS_QUEUE if names_queue(rule, queue) else 0)
            else:
                found |= PLAIN
    return found


cdef bint rules_let_publish(const Permissions* permissions, Span subject) noexcept nogil:
    """Only a rule that names `_SYS` allows it. No rule matches a subject with an empty token."""
    cdef const Rules* rules = &permissions.publish
    cdef const Rule* rule
    cdef Fingerprint fingerprint = fingerprint_of(subject)
    if is_for_gateways(subject):
        return False
    if fingerprint.has_empty_token:
        return rules.allows_all and not is_system(subject)
    if match_rules(rules.deny, subject, fingerprint, span(NULL, 0)):
        return False
    for rule in rules.allow.rules[:rules.allow.count]:
        if applies(rule, subject, fingerprint) and (rule.literal_size or not is_system(subject)):
            return True
    return rules.allows_all and not is_system(subject)


cdef inline bint is_listed(int found, Span queue) noexcept nogil:
    """For a queue member, the rules that name queues overrule the others."""
    return found & (THIS_QUEUE if queue.size and found & SOME_QUEUE else PLAIN)


cdef bint may_subscribe(const Permissions* permissions, Span pattern, Span queue) noexcept nogil:
    """As in nats-server, the pattern's wildcards count as plain tokens here."""
    if equal(queue, span(b"_sys_", 5)):
        return False
    if not permissions:
        return True
    cdef const Rules* rules = &permissions.subscribe
    cdef Fingerprint fingerprint = fingerprint_of(pattern)
    if fingerprint.has_empty_token:
        return rules.allows_all
    return (
        rules.allows_all or is_listed(match_rules(rules.allow, pattern, fingerprint, queue), queue)
    ) and not is_listed(match_rules(rules.deny, pattern, fingerprint, queue), queue)


cdef inline bint covers_queue(const Rule* rule, Span queue) noexcept nogil:
    return not rule.queue.size or names_queue(rule, queue)


cdef inline bint is_open_ended(Span pattern) noexcept nogil:
    return pattern.at[pattern.size - 1] == c'>' and (
        pattern.size == 1 or pattern.at[pattern.size - 2] == c'.'
    )


cdef bint needs_filter(const Permissions* permissions, Span pattern, Span queue) noexcept nogil:
    """Whether a subscription that `may_subscribe` allowed can still match a forbidden subject."""
    if not permissions or is_valid_subject(pattern, False):
        return False
    cdef const Rules* rules = &permissions.subscribe
    cdef const Rule* rule
    for rule in rules.deny.rules[:rules.deny.count]:
        if covers_queue(rule, queue) and collides(rule.pattern, pattern, True):
            return True
    if rules.allows_all or not is_open_ended(pattern):
        return False
    for rule in rules.allow.rules[:rules.allow.count]:  # `a.*` lets `a.>` in, but not `a.b.c`.
        if is_open_ended(rule.pattern) and covers_queue(rule, queue):
            if collides(rule.pattern, pattern, False):
                return False
    return True


cdef bint may_read(const Permissions* permissions, Span subject, Span queue) noexcept nogil:
    """Whether a subscription that needs a filter gets a message on this subject."""
    cdef const Rules* rules = &permissions.subscribe
    cdef const Rule* rule
    cdef Fingerprint fingerprint = fingerprint_of(subject)
    for rule in rules.deny.rules[:rules.deny.count]:
        if applies(rule, subject, fingerprint) and covers_queue(rule, queue):
            return False
    for rule in rules.allow.rules[:rules.allow.count]:
        if applies(rule, subject, fingerprint) and covers_queue(rule, queue):
            return True
    return rules.allows_all


cdef Rule compile_rule(bytes pattern, bytes queue) except *:
    cdef Rule rule = Rule(0, 0, 0, 0, span_of(pattern), span_of(queue))
    if not is_valid_subject(rule.pattern, True):
        raise ValueError(f"invalid subject {pattern!r}")
    cdef size_t size = literal_prefix(rule.pattern).size
    rule.literal_size = size + (0 < size < rule.pattern.size)
    rule.min_tokens = fingerprint_of(rule.pattern).tokens
    rule.max_tokens = UINT32_MAX if is_open_ended(rule.pattern) else rule.min_tokens
    for place, token in enumerate(pattern.split(b".")):
        if token not in (b"*", b">"):
            rule.token_bits |= token_bit(span_of(token), place)
    return rule


cdef RuleList compile_list(texts, uint8_t* last_tokens, list memory) except *:
    table = bytearray(len(texts) * sizeof(Rule))
    memory.append(table)
    cdef Rule* rules = <Rule*><char*>table
    for index, text in enumerate(texts):
        words = text.encode(errors="surrogateescape").split()
        pattern, queue = words[0], b"".join(words[1:])
        memory += pattern, queue
        rules[index] = compile_rule(pattern, queue)
        last_tokens[last_token_slot(head_of(last_token(span_of(pattern))))] = True
    return RuleList(rules, len(texts))


cdef void compile_rules(Rules* into, rules, list memory) except *:
    into.allows_all = rules.allow is None
    into.allow = compile_list(rules.allow or (), into.last_tokens, memory)
    into.deny = compile_list(rules.deny, into.last_tokens, memory)


cdef class CompiledPermissions:
    def __cinit__(self, permissions):
        self.memory, self.compiled.serial = [], next(serials)
        compile_rules(&self.compiled.publish, permissions.publish, self.memory)
        compile_rules(&self.compiled.subscribe, permissions.subscribe, self.memory)
        if permissions.responses:
            self.compiled.allow_responses = True
            self.compiled.max_responses = min(permissions.responses.max_responses, 1 << 62)
            self.compiled.response_ttl_ms = min(int(permissions.responses.expiry_s * 1000), 1 << 62)

    def may_publish(self, bytes subject):
        return bool(subject) and may_publish(&self.compiled, span_of(subject))

    def shares_verdict(self, bytes subject, bytes precedent):
        cdef bytes padded = subject + b"." * SLACK, earlier = precedent + bytes(SLACK)
        cdef Span prefix = verdict_prefix(&self.compiled.publish, span(earlier, len(precedent)))
        return shares_verdict(&self.compiled.publish, span(padded, len(subject)), prefix)

    def may_subscribe(self, bytes pattern, bytes queue=b""):
        return bool(pattern) and may_subscribe(&self.compiled, span_of(pattern), span_of(queue))

    def may_read(self, bytes pattern, bytes subject, bytes queue=b""):
        if not needs_filter(&self.compiled, span_of(pattern), span_of(queue)):
            return True
        return may_read(&self.compiled, span_of(subject), span_of(queue))
