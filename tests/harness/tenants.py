"""Clients of accounts, on one broker or on the two nodes of a cluster."""

import contextlib
import itertools
import json
from typing import NamedTuple

from harness.configured import Configured
from harness.mesh import Node, carry
from harness.wire import Wire

INBOXES = itertools.count()


class Heard(NamedTuple):
    subject: str
    payload: bytes
    reply: str
    headers: bytes


class Tenant(Wire):
    def __init__(self, daemon, **options):
        super().__init__(daemon, headers=True, no_responders=True, **options)
        self.cid, self._sids = self.info["client_id"], itertools.count()

    def subscribe(self, subject, queue=""):
        sid = next(self._sids)
        self.send(f"SUB {subject} {queue} {sid}\r\n".encode())
        return sid

    def publish(self, subject, payload=b"x", reply="", header=""):
        headers = f"NATS/1.0\r\n{header}\r\n\r\n".encode() if header else b""
        verb, sizes = ("HPUB", f"{len(headers)} ") if header else ("PUB", "")
        line = f"{verb} {subject} {reply} {sizes}{len(headers + payload)}\r\n"
        self.send(line.encode() + headers + payload + b"\r\n")

    def _read(self):
        """A message, or any other line."""
        line = self.reader.readline()
        assert line, "the connection has closed"
        verb, *words = line.decode().split()
        if verb not in ("MSG", "HMSG"):
            self.send(b"PONG\r\n" * (verb == "PING"))
            return line
        body = self.reader.read(int(words.pop()) + 2)[:-2]
        size = int(words.pop()) if verb == "HMSG" else 0
        return Heard(words[0], body[size:], "".join(words[2:]), body[:size])

    def heard(self):
        """The messages that come before the answer to a PING."""
        self.send(b"PING\r\n")
        read = list(iter(self._read, b"PONG\r\n"))
        assert not [each for each in read if each[:4] == b"-ERR"]
        return [each for each in read if isinstance(each, Heard)]

    def next(self, subject=None):
        """Waits for a message, on this subject if one is given."""
        messages = (each for each in iter(self._read, None) if isinstance(each, Heard))
        return next(each for each in messages if subject in (None, each.subject))

    def request(self, subject, options=b"", header="", answers=1):
        inbox = f"_INBOX.{next(INBOXES)}"
        self.subscribe(inbox)
        payload = options if isinstance(options, bytes) else json.dumps(options).encode()
        self.publish(subject, payload, inbox, header)
        return [self.next(inbox) for _ in range(answers)]

    def ask_json(self, subject, options=b""):
        return json.loads(self.request(subject, options)[0].payload)


def account(*users, **keys):
    return {"users": [{"user": name, "password": "p"} for name in users], **keys}


def with_accounts(**accounts):
    """The user `g` is in the global account."""
    return {"accounts": accounts, "authorization": account("g", timeout=30)}


class Site(contextlib.ExitStack):
    """One broker or two, each given as "nats-server" or as Subduct's flags."""

    def __init__(self, config, *brokers):
        super().__init__()
        self.nodes, self._clients = [], []
        with contextlib.ExitStack() as undo:
            for broker in brokers:
                is_reference = broker == "nats-server"
                flags = [] if is_reference else broker.split()
                if len(brokers) == 1:
                    node = Configured(config, *flags, reference=is_reference)
                else:
                    node = Node(*self.nodes, flags=flags, config=config, reference=is_reference)
                self.nodes.append(undo.enter_context(node))
            self._probes = [node.log_in("g") for node in self.nodes]
            self.settle()
            self.push(undo.pop_all())

    def log_in(self, user, node=0, **options):
        """`node` is 0 or -1."""
        self._clients.append(self.nodes[node].log_in(user, Tenant, **options))
        return self._clients[-1]

    def settle(self):
        """Returns what each client has got, once all that any has sent has had its effect."""
        heard = {client: client.heard() for client in self._clients}
        for one, other in itertools.permutations(self._probes, 2):
            carry(one, other)
        return {client: early + client.heard() for client, early in heard.items()}

    def close_clients(self):
        while self._clients:
            client = self._clients.pop()
            with contextlib.suppress(OSError, ValueError):  # It has closed.
                client.sock.shutdown(1)
                client.rest()
            client.close()
