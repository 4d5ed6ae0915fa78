"""A request to the system account. An input is a byte for the subject, headers, `~~` and JSON."""

import contextlib

from subduct.errors import SubductError
from subduct.server.monitoring.connz import ConnzOptions
from subduct.server.system.connection import Message, take_operations
from subduct.server.system.requests import (
    FILTER_TYPES,
    OPTION_TYPES,
    BadRequest,
    Request,
    asker,
    request_subjects,
)

SUBJECTS = [each.replace("*", "A").encode() for each in request_subjects("N")]
OPTIONS = (
    b'~~{"sort":"subs","auth":true,"subscriptions_detail":true,"offset":1,"limit":2,"cid":3,'
    b'"state":2,"ACC":"B","account":"B","filter_subject":"a.>","accounts":["B"],"tags":["t"],'
    b'"server_name":"n","exact_match":true,"user":"\\ud800","test":null}'
)
SEEDS = [
    *(bytes([index]) + OPTIONS for index in range(len(SUBJECTS))),
    bytes([len(SUBJECTS) - 1]) + b'NATS/1.0\r\nNats-Request-Info: {"acc":"A","id":1}\r\n\r\n~~',
    b"\0NATS/1.0\r\naccept-encoding: gzip\r\n\r\n~~[",
]
KEYS = sorted({key for types in (FILTER_TYPES, *OPTION_TYPES.values()) for key in types})
VALUES = rb'null true 0 -1 1e999 99999999999999999999999 "" "a.*" "\u0000" [] [1] ["a"] {}'.split()
WORDS = [*(key.encode() for key in KEYS), *VALUES, b"~~", b"\r\n", b"Nats-Request-Info:"]
BETWEEN_PHRASES = rb"(?<=[{,])"


def generate(random):
    return b'"%b":%b,' % (random.choice(KEYS).encode(), random.choice(VALUES))


def check(data):
    headers, _, payload = data[1:].partition(b"~~")
    subject = SUBJECTS[sum(data[:1]) % len(SUBJECTS)]
    message = Message(subject, b"reply", headers, payload)
    sizes = len(headers), len(headers + payload)
    wire = b"HMSG %b 1 reply %d %d\r\n%b\r\n" % (subject, *sizes, headers + payload)
    cut, received = sum(data) % len(wire), bytearray()
    taken = []
    for part in wire[:cut], wire[cut:]:
        received += part
        taken += take_operations(received)
    assert (taken, received) == ([message], b"")
    asker(message)
    try:
        request = Request.read(message)
    except BadRequest:
        return
    request.selects("n", "c", "h", ("t",))
    if subject.startswith(b"$SYS.REQ.ACCOUNT.A."):
        assert request.account == request.query.text("acc") == "A"
    with contextlib.suppress(SubductError):
        ConnzOptions(request.query)
