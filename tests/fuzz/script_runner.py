"""Plays a script on the compiled core, in place of the sockets and the control plane."""

import collections
import functools
import struct
from typing import NamedTuple

from fuzz.script import Script
from fuzz.transcript import Transcript, is_no_responders
from harness.subject_model import matches
from subduct import frame
from subduct.core import events
from subduct.core.auth.permissions import CompiledPermissions
from subduct.core.policy import Binding, Options, Permissions, Responses, Rules
from subduct.core.router.router import Router
from subduct.core.shard.snapshot import read_connections, read_subscriptions
from subduct.core.testing.replay import SteppedWorker
from subduct.core.tuning import Tuning
from subduct.server.base.protocol import Refusal, Transport, json_line
from subduct.server.clients.connect import NO_CONNECT
from subduct.server.cluster.node import Node

NO_SOCKET = -1
PLACES = 4
SECRET = b"twelve bytes"
UNREADABLE = "secret.>"
PERMISSIONS = [
    CompiledPermissions(permissions)
    for permissions in (
        Permissions(
            Rules(("a", "a.>", "*.b", "q"), ("a.no",)),
            Rules(None, (UNREADABLE, "q bad")),
            Responses(2, 1),
        ),
        Permissions(Rules(None, ("b.*",)), Rules(("a.>", "*.*", "q good.*"), (UNREADABLE,))),
    )
]
QUIET = Options(verbose=False, pedantic=False, headers=True, no_responders=True)


class Role(NamedTuple):
    options: Options | None = QUIET
    """None for a client that has yet to log in."""
    is_route: bool = False
    is_restricted: bool = False
    max_frame: int = 0
    """0 for no datagram leg."""
    account: str = "$G"


def check_script(data, roles):
    """Plays it twice: whole, and then cut into pieces with other techniques switched on."""
    script = Script.read(data)
    whole = ScriptRun(cached_core(Tuning(), script.workers), script._replace(cuts=b""), roles)
    cut = ScriptRun(cached_core(script.tuning, script.workers), script, roles)
    if whole.is_repeatable and cut.is_repeatable:
        for place, (one, other) in enumerate(zip(whole.transcripts, cut.transcripts, strict=True)):
            assert one.summary() == other.summary(), (place, one.summary(), other.summary())
        assert whole.close_reasons == cut.close_reasons, (whole.close_reasons, cut.close_reasons)
    return whole


class SteppedCore:
    """Outlasts an input, since its caches take longer to allocate than most scripts to play."""

    def __init__(self, tuning, workers):
        self.router = Router(tuning, clustered=True)
        limits = Script.read(b"").limits
        self.workers = [
            SteppedWorker(self.router, NO_SOCKET, limits, tuning) for _ in range(workers)
        ]
        for worker in self.workers:
            worker.join_pool(self.workers)
        self.first_client = 0


cached_core = functools.cache(SteppedCore)


class ScriptRun:
    def __init__(self, core, script, roles):
        self.router, self.workers = core.router, core.workers
        self.script, self.roles, self.forwarders = script, roles, core.router.subscriptions
        core.first_client += PLACES
        self.first = core.first_client
        self.transcripts = [Transcript() for _ in roles]
        self.connects, self.close_reasons, self.room = {}, {}, {}
        self.was_slow, self.stalls = False, self.total("stalls")
        random_states = [worker.random_state for worker in self.workers]
        try:
            self.begin()
            for who, what, data in script.steps:
                ACTIONS.get(what, ScriptRun.write)(self, self.first + who % len(roles), data)
                self.settle()
        finally:
            self.end()
        self.was_slow |= events.Reason.SLOW_CONSUMER in self.close_reasons.values()
        self.is_repeatable = not self.was_slow and random_states == [
            each.random_state for each in self.workers
        ]
        self.read_output()

    def worker(self, client):
        return self.workers[client % len(self.workers)]

    def role(self, client):
        return self.roles[client - self.first]

    def grant_of(self, client):
        return PERMISSIONS[0] if self.role(client).is_restricted else None

    def begin(self):
        limits = self.script.limits
        for worker in self.workers:
            worker.sent.clear()
            worker.frames.clear()
            worker.configure(limits, self.script.tracing)
        for client, role in enumerate(self.roles, self.first):
            worker = self.worker(client)
            if role.is_route:
                worker.adopt_route(client, NO_SOCKET, role.options.headers)
                continue
            binding = Binding(self.router.account_number(role.account))
            worker.adopt(client, NO_SOCKET, b"", None, role.options is None, binding=binding)
            if role.options:
                worker.admit(client, role.options, b"", self.grant_of(client))
            if role.max_frame:
                worker.open_session(client, SECRET, False, b"")
                worker.bind_session(client, address_of(client), b"", role.max_frame)
        self.settle(10_000)
        for client, role in enumerate(self.roles, self.first):
            if role.is_route:
                self.worker(client).limit_route(client, limits.max_control_line, limits.max_payload)

    def end(self):
        self.room = {}
        self.settle()
        for worker in self.workers:
            worker.stop()
        self.settle()
        # An account that has had a request from another goes on waiting for the responses.
        assert 0 <= self.router.subscriptions - self.forwarders <= 2 * bool(self.forwarders)
        assert not any(worker.connections for worker in self.workers)

    def settle(self, elapsed_ms=0):
        """Takes turns until the control plane has nothing to answer, and no message moves.

        How soon a publisher is stalled depends on the size of its reads. One that can go on does
        so before the next step, so that the step meets the same state in every play.
        """
        while True:
            before = self.total("messages_in")
            for worker in self.workers:
                worker.turn(elapsed_ms, self.room)
            if len(self.workers) > 1:
                for worker in self.workers:
                    worker.turn(0, self.room)
            elapsed_ms, taken = 0, self.router.take_client_events()
            for event in taken:
                self.on_event(event)
            if self.total("stalls") != self.stalls or self.total("messages_in") != before:
                elapsed_ms, self.stalls = int(len(self.workers) > 1), self.total("stalls")
            elif not any(type(event) is events.ConnectOrInfo for event in taken):
                return

    def total(self, counter):
        return sum(worker.counters[counter] for worker in self.workers)

    def on_event(self, event):
        if type(event) is events.Closed:
            self.close_reasons[event.client - self.first] = event.reason
            if event.reason != events.Reason.CONTROL_PLANE:
                for stats in read_connections(event.stats):
                    read_subscriptions(stats.listing)
        elif type(event) is events.ConnectOrInfo:
            handle = self.on_route_info if self.role(event.client).is_route else self.on_connect
            try:
                handle(event.client, event.json)
            except Refusal as refusal:
                self.worker(event.client).close(event.client, refusal.error_line)

    def on_connect(self, client, text):
        connect = self.connects.get(client, NO_CONNECT).updated(text)
        connect.check(has_datagrams=True)
        (connect.name + connect.user + connect.password + connect.token).encode()
        self.connects[client] = connect
        self.worker(client).admit(client, connect.options, b"", self.grant_of(client))

    def on_route_info(self, client, text):
        node = Node.read(text)
        # The addresses are passed on to clients, and the rest is logged.
        json_line(
            "INFO",
            {"urls": node.connect_urls(Transport.TCP) + node.connect_urls(Transport.WEBSOCKET)},
        )
        "".join([node.id, node.name, node.cluster, str(node.address)]).encode()
        self.worker(client).resume(client)

    def write(self, client, data):
        beyond = data if self.script.cuts else b"x" * 64
        self.worker(client).receive(client, data, beyond, self.script.cuts)

    def repeat(self, client, data):
        self.write(client, data[:100] * 140)

    def hang_up(self, client, data):
        self.write(client, data)
        self.worker(client).hang_up(client)

    def ping(self, client, _):
        self.worker(client).ping(client, 2)

    def change_permissions(self, client, data):
        if self.role(client).is_restricted:
            self.worker(client).set_permissions(client, PERMISSIONS[len(data) % len(PERMISSIONS)])

    def slow_down(self, client, data):
        self.room[client], self.was_slow = len(data), True

    def wait(self, _, data):
        self.settle(1 + 100 * len(data))

    def send_frame(self, client, data):
        """The publisher is given as an index into the roles, since no id is used twice."""
        if len(data) >= 20 and (place := struct.unpack_from("<I", data, 16)[0]) < PLACES:
            data = data[:16] + struct.pack("<I", self.first + place) + data[20:]
        worker = self.worker(int.from_bytes(data[16:20], "little"))
        before = worker.drops["malformed"]
        worker.receive_frame(address_of(client), data)
        if data[7:8] in (b"", bytes(1)):  # Whether flags are allowed depends on the session.
            assert (worker.drops["malformed"] == before) == is_well_formed(data), data

    def publish_frame(self, client, data, key=SECRET):
        """From `subject,reply,payload,…`, since few mutations leave a frame's lengths right."""
        subject, reply, *payloads = [*data[:9000].split(b",", 256), b""][:257] + [b""] * (not data)
        place = client - self.first
        fields = subject[:255], reply[:255], payloads[:-1] or payloads
        self.send_frame(client, frame.Frame(frame.Kind.PUB, 1, place, key, *fields).encode())

    def pass_up_frame(self, client, data):
        self.publish_frame(client, data, self.router.served_mark)

    def read_output(self):
        streams = collections.defaultdict(list)
        for worker in self.workers:
            for client, text in worker.sent:
                streams[client - self.first].append(text)
            for address, data in worker.frames:
                place = int.from_bytes(address, "little") - self.first
                assert len(data) <= self.roles[place].max_frame
                self.transcripts[place].read_frame(data)
        for place, (role, transcript) in enumerate(zip(self.roles, self.transcripts, strict=True)):
            stream = b"".join(streams[place])
            transcript.read_stream(stream, is_route=role.is_route, may_be_cut=self.was_slow)
            if role.options is None and self.first + place not in self.connects:
                assert not transcript.messages, "a client that has not logged in got messages"
            for messages in transcript.messages.values() if role.is_restricted else ():
                for message in messages:
                    is_secret = matches(UNREADABLE.encode(), message[0])
                    assert not is_secret or is_no_responders(message), message


ACTIONS = {
    "r": ScriptRun.repeat,
    "h": ScriptRun.hang_up,
    "p": ScriptRun.ping,
    "g": ScriptRun.change_permissions,
    "s": ScriptRun.slow_down,
    "t": ScriptRun.wait,
    "f": ScriptRun.send_frame,
    "F": ScriptRun.publish_frame,
    "K": ScriptRun.pass_up_frame,
}
"""Any other letter writes the data to the stream."""


def address_of(client):
    return client.to_bytes(16, "little")


def is_well_formed(data):
    """By docs/reference/frame.md alone, since `subduct.frame` shares the core's codec."""
    if not 32 <= len(data) <= 8192 or data[:3] != b"SD\1":
        return False
    kind, count, subject_size, reply_size = data[3:7]
    at = names_end = 32 + subject_size + reply_size
    for _ in range(count):
        at += 2 + int.from_bytes(data[at : at + 2], "little")
    if at != len(data):
        return False
    if kind == frame.Kind.PUB:
        assert frame.Frame.decode(data).encode() == data
        return bool(subject_size and count) and min(data[32:names_end]) > 0x20
    if kind == frame.Kind.ACK:
        return (count, subject_size, reply_size) == (1, 0, 0) and at <= 512
    return kind in (frame.Kind.HELLO, frame.Kind.PROOF, frame.Kind.PING) and at == 32
