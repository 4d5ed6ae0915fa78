"""Random conversations, in which what NATS leaves open has no bearing on later answers."""

import itertools
import json
import re
from dataclasses import dataclass

from reference.random_configs import random_pattern, random_subject

SHARED_QUEUES = ["team", "crew.all"]
ODD_SUBJECTS = [
    *["a..b", ".a", "a.", ".", "a.>.b", "a.*", ">", "*a", "a>", 'a"b', "a\\b", "a\x01", "a'b"],
    *["_R_.a", "_GR_.a", "$GNR.a", "$JS.ACK.a", "_INBOX.a", "a." + "long" * 12],
]
HEADERS = [b"NATS/1.0\r\nKey: value\r\n\r\n", b"NATS/1.0\r\n\r\n", b"junk", b""]
FATAL = [
    *["PUB a", "PUB a b c 1", "PUB a -1", "PUB a 1x", "PUB a 1234567890", "PUB a 99999999"],
    *["HPUB a 1", "HPUB a 3 2", "SUB a", "SUB a b c d", "UNSUB 1 2 3", "PUB", "SUB ", "UNSUB"],
    *["", " PING", "FETCH", "MSG a 1 0", "HMSG a 1 0 0", "RS+ $G a", "-ERR 'mine'", "CONNECT {"],
    *['CONNECT {"protocol":7}', 'CONNECT {"echo":0}', 'CONNECT {"account":"A"}'],
]
HARMLESS = ["PONG", "+OK", "INFO {}", "PONG and more"]
# nats-server keeps or drops such a CR, and the byte before the LF, by where its reads end.
STRAY_RETURN = re.compile(rb"\r(?!\n)")
# nats-server takes such an LF for the first byte of a subject or a sid. For us it ends the line.
LEADING_NEWLINE = re.compile(rb"(UB[ \t]+|CONNECT[ \t]*)\n", re.IGNORECASE)


@dataclass
class Turn:
    """One connection speaks. Its last PING is answered, unless it hangs up or is closed."""

    connection: int
    pieces: list[bytes]
    pings: int
    hangs_up: bool


class RandomClient:
    def __init__(self, random, config, number):
        self.random, self.config, self.number = random, config, number
        self.user = random.choice(config.users)
        self.options, self.sids = {}, ["none"]
        self.is_new, self.is_done, self.pings = True, False, 0
        # On a later CONNECT nats-server closes a client that has all the subscriptions it may,
        # and forgets which requests it may answer.
        self.may_connect = not (
            "max_subscriptions" in config.settings or "allow_responses" in self.user.permissions
        )

    def chance(self, probability):
        return self.random.random() < probability

    def line(self, verb, *words):
        words = [str(word) for word in words if word != ""]
        if self.chance(0.75):
            return " ".join([verb, *words]).encode() + b"\r\n"
        text = "".join(self.random.choice([each, each.lower()]) for each in verb)
        for word in words:
            text += self.random.choice([" ", "  ", "\t", " \t "]) + word
        return (text + self.random.choice(["\r\n", "\n", " \r\n", "\t\n"])).encode()

    def connect(self):
        names = ["verbose", "pedantic", "echo", "headers", "no_responders"]
        options = {name: self.chance(0.65) for name in names if self.chance(0.7)}
        merged = self.options | options
        if merged.get("no_responders") and not merged.get("headers") and self.chance(0.97):
            options["headers"] = True
        if self.chance(0.3):
            options |= {"protocol": self.random.randrange(2), "name": "n", "unknown": [1]}
        if self.is_new or self.chance(0.5):
            options |= self.user.login
        if self.user.login and self.chance(0.04):
            options[self.random.choice(list(self.user.login))] = "wrong"
        self.options |= options
        return self.line("CONNECT", json.dumps(options, separators=(",", ":")))

    def subject(self):
        return (
            self.random.choice(ODD_SUBJECTS) if self.chance(0.06) else random_subject(self.random)
        )

    def publish(self):
        subject, reply = self.subject(), self.subject() if self.chance(0.45) else ""
        head = b""
        has_head = self.chance(0.3 if self.options.get("headers") else 0.004)
        if has_head:
            head = self.random.choice(HEADERS)
        limit = self.config.settings.get("max_payload", 20000)
        size = self.random.choice([0, 1, 5, 5, 9, 16])
        if self.chance(0.04):
            size = limit - len(head) + self.random.choice([-1, 0, 0, 1])
        filler = self.random.choice([b"%d " % self.random.getrandbits(30), b"\nPING\n", b"\0\xff"])
        body = head + (filler * size)[:size]
        sizes = [len(head), len(body)] if has_head else [len(body)]
        return self.line("HPUB" if has_head else "PUB", subject, reply, *sizes) + body + b"\r\n"

    def burst(self):
        return self.publish() * self.random.randint(2, 5)

    def subscribe(self):
        pattern = self.subject() if self.chance(0.3) else random_pattern(self.random)
        queue, sid = "", self.random.choice([*"123456", "07", "sid", "-1"])
        if self.chance(0.15):
            queue = f"solo.{self.random.getrandbits(40)}" if self.chance(0.95) else "_sys_"
        # Which member gets a request would decide who may answer it.
        elif self.chance(0.25) and "allow_responses" not in self.user.permissions:
            queue = self.random.choice(SHARED_QUEUES)
            sid = f"{queue}/{sid}"
        if self.user.may_leak(pattern, queue):
            return self.subscribe()
        self.sids.append(sid)
        return self.line("SUB", pattern, queue, sid)

    def unsubscribe(self):
        sid = self.random.choice(self.sids)
        # When a member of a shared queue reaches a count is left to chance.
        count = "" if "/" in sid else self.random.choice(["", 0, 1, 2, 3, 5, -1, "x"])
        return self.line("UNSUB", sid, count)

    def ping(self):
        self.pings += 1
        return self.line("PING")

    def long_line(self):
        size = self.config.settings.get("max_control_line", 4096) + self.random.choice(
            [-1, 0, 0, 1]
        )
        start = self.random.choice(["UNSUB ", "SUB nothing "])
        return (start + "x" * (size - len(start.partition(" ")[2])) + "\r\n").encode()

    def harmless(self):
        return self.random.choice(HARMLESS).encode() + b"\r\n"

    def fatal(self):
        self.is_done = True
        lines = [line for line in FATAL if self.may_connect or "CONNECT" not in line]
        return self.random.choice(lines).encode() + b"\r\n"

    def mutated(self):
        """It may leave the parser anywhere, so the client hangs up after it."""
        self.is_done = True
        make = self.random.choice([self.publish, self.publish, self.subscribe, self.unsubscribe])
        text = bytearray(self.connect() if self.may_connect and self.chance(0.15) else make())
        for _ in range(self.random.randint(1, 2)):
            at = self.random.randrange(min(len(text), 80))
            new = self.random.choice([b"", b"", *(bytes([b]) for b in b' \t\n\0.*>019-xP{"')])
            text[at : at + self.random.randrange(2)] = new
        is_unfair = STRAY_RETURN.search(text) or LEADING_NEWLINE.search(text)
        return self.mutated() if is_unfair or not text.split(b"\n")[0].isascii() else bytes(text)

    def turn(self):
        text = self.connect() if self.is_new and self.chance(0.93) else b""
        if self.is_new and not text and "no_auth_user" in self.config.settings:
            # nats-server refuses a guest's late CONNECT, unless it has the guest's password.
            self.user, self.may_connect = self.config.users[-1], False
        weights = {
            self.publish: 40,
            self.burst: 6,
            self.subscribe: 60 if self.is_new else 20,
            self.unsubscribe: 8,
            self.ping: 2,
            self.connect: 1.5 if self.may_connect else 0,
            self.harmless: 1.5,
            self.long_line: 0.7,
            self.fatal: 0.7,
            self.mutated: 3,
        }
        self.pings = 1
        for _ in range(self.random.randint(1, 9)):
            if not self.is_done:
                text += self.random.choices(list(weights), list(weights.values()))[0]()
        self.is_new = False
        return Turn(self.number, cut(self.random, text + b"PING\r\n"), self.pings, self.is_done)


def cut(random, text):
    edges = sorted({0, len(text), *random.choices(range(len(text)), k=random.choice([0, 1, 2, 4]))})
    return [text[start:end] for start, end in itertools.pairwise(edges)]


def random_conversation(random, config, length=20):
    numbers = itertools.count()
    clients = [RandomClient(random, config, next(numbers)) for _ in range(random.randint(2, 4))]
    for _ in range(length):
        index = random.randrange(len(clients))
        yield clients[index].turn()
        if clients[index].is_done:
            clients[index] = RandomClient(random, config, next(numbers))
