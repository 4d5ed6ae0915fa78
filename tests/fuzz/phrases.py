"""Random operations that are well formed, on few enough subjects for them to meet."""

from harness.subject_model import random_pattern, random_subject

BETWEEN_OPERATIONS = rb"(?<=\r\n)(?=[A-Z])|(?=~~)"
SUBJECTS = b"a a a.b q secret.a inbox a.no _GR_.x $SYS.a a.^".split()
PATTERNS = b"a a.* a.> q > * *.* inbox secret.>".split()


def subject(random):
    return random.choice(SUBJECTS) if random.random() < 0.7 else random_subject(random)


def pattern(random):
    return random.choice(PATTERNS) if random.random() < 0.7 else random_pattern(random)


def queue(random):
    return random.choice([b"", b"", b"g", b"h", b"good.a"])


def reply(random):
    return random.choice([b"", subject(random)])


def payload(random):
    return random.choice([b"", b"x", b"\r\n", b"x" * random.randrange(40), b"^", b"^" * 9])


def line(*words):
    return b" ".join(filter(None, words)) + b"\r\n"


def message(random, verbs, *words):
    body = payload(random)
    size = len(body) + 999 * body.count(b"^")
    if random.random() < 0.2:
        words = verbs[1], *words, b"%d" % random.randint(0, size)
    else:
        words = verbs[0], *words
    return line(*words, b"%d" % size) + body + b"\r\n"


def from_client(random):
    sid, kind = random.choice([b"1", b"2", b"3", b"01", b"s" * 20]), random.random()
    if kind < 0.4:
        return line(b"SUB", pattern(random), queue(random), sid)
    if kind < 0.5:
        return line(b"UNSUB", sid, random.choice([b"", b"1", b"2", b"130"]))
    return message(random, (b"PUB", b"HPUB"), subject(random), reply(random))


def from_route(random):
    group, kind = queue(random), random.random()
    if kind < 0.3:
        return line(b"RS+ $G", pattern(random), group, group and b"2")
    if kind < 0.4:
        return line(b"RS- $G", pattern(random), group)
    inbox = reply(random)
    mark = group and (b"+" if inbox else b"|")
    return message(random, (b"RMSG $G", b"HMSG $G"), subject(random), mark, inbox, group)


def step(random, cast):
    who = random.randrange(len(cast))
    if cast[who].max_frame and random.random() < 0.6:
        payloads = [payload(random)[:7] for _ in range(random.randint(1, 4))]
        fields = b",".join([subject(random), reply(random), *payloads])
        return b"~~%d%c%b" % (who, random.choice(b"FFFK"), fields)
    speak = from_route if cast[who].is_route else from_client
    operations = b"".join(speak(random) for _ in range(random.randint(1, 3)))
    return b"~~%d%c%b" % (who, random.choice(b"wwwwwwwwwwwwrrhpgst"), operations)
