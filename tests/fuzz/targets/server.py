"""What a server sends, to our client's parser and to capture's. The first byte is a read's size."""

import contextlib

from fuzz import phrases
from subduct.client.protocol.dispatch import DispatchTable
from subduct.client.protocol.operations import PermissionViolation, ProtocolError, ServerError
from subduct.client.protocol.parser import Parser
from subduct.client.protocol.pending import Target
from subduct_experiments.trace.batch import Batch

SIDS = 1, 2, 3
OTHERS = [
    *(b"PING\r\n", b"PONG\r\n", b"+OK\r\n", b'INFO {"max_payload":9} \r\n'),
    b'-ERR \'Permissions Violation for Subscription to "a.\\u00e9" using queue "q"\'\r\n',
]
SEEDS = [
    b"\x03" + b"".join(OTHERS) + b"MSG a.b 1 6\r\nPING\r\n\r\nmsg\ta  2 back 0\r\n\r\n",
    b"\x00HMSG h 3 r 22 24\r\nNATS/1.0 503\r\nA: b\r\n\r\nhi\r\nMSG a 0 1\r\nf\r\n",
]
WORDS = [*OTHERS, *b"MSG HMSG NATS/1.0 \\x \\U000 (sid 99999999999999999999".split(), b"\r\n"]
BETWEEN_PHRASES = phrases.BETWEEN_OPERATIONS


def generate(random):
    if random.random() < 0.2:
        return random.choice(OTHERS)
    names = phrases.subject(random), b"%d" % random.randrange(5), phrases.reply(random)
    return phrases.message(random, (b"MSG", b"HMSG"), *names).replace(b"^", b"x" * 1000)


def read_by_client(parts):
    """The messages for SIDS, all else, and the count of messages, which is None if it gave up."""
    messages, others = [], []

    class Recorder(Target):
        def put(self, message):
            subject = message.subject.encode(errors="surrogateescape")
            messages.append((subject, bool(message.reply), message.data))
            others.append((self.subject, message.reply, message.status, dict(message.headers)))

    def on_operation(event):
        others.append(repr(event))
        if isinstance(event, ServerError):
            PermissionViolation.parse(event.reason)

    parser = Parser(on_operation)
    parser.table, parser.on_frame = DispatchTable(None, None), others.append
    for sid in SIDS:
        parser.table.add(sid, Recorder(str(sid)))
    try:
        for part in parts:
            parser.feed(part)
    except ProtocolError:
        return messages, others, None
    return messages, others, parser.messages


def read_by_capture(parts):
    batch, unread = Batch(keeps_payloads=True), bytearray()
    with contextlib.suppress(ProtocolError):
        for part in parts:
            unread += part
            while end := batch.parse(unread, 3, 0, False, False)[1]:
                del unread[:end]
    columns = batch.columns()
    wanted = (columns[name].to_pylist() for name in ("subject", "has_reply", "payload"))
    return list(zip(*wanted, strict=True))


def check(data):
    size, stream = sum(data[:1]) + 1 + len(data) // 64, data[1:]
    parts = [stream[at : at + size] for at in range(0, len(stream), size)]
    messages, _, count = whole = read_by_client([stream])
    assert read_by_client(parts) == whole
    captured = read_by_capture([stream])
    assert read_by_capture(parts) == captured
    if count == len(messages):  # All was well formed, and for a sid of ours.
        assert captured[:count] == messages
