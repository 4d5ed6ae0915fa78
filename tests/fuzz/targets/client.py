"""The client protocol."""

from fuzz import phrases
from fuzz.script import seeds
from fuzz.script_runner import Role, check_script
from subduct.core.policy import Options

ROLES = (
    Role(),
    Role(options=None),
    Role(is_restricted=True),
    Role(Options(verbose=False, pedantic=False, echo=False)),
)
SEEDS = seeds(
    [b"3wSUB a.* 1\nSUB > 2\n", b"0wPUB a.b 2\nhi\nPUB a.c r 0\n\nPING\n", b"3wUNSUB 1\n"],
    [
        b'1wCONNECT {"verbose":true,"headers":true,"name":"\\ud800","protocol":1}\nsub\ta 1\n',
        b"0wHPUB a r 12 14\nNATS/1.0\n\nhi\n",
        b"1wpub a.* 1\nx\nUNSUB 1 2\n+OK\nINFO {}\n-ERR 'no'\n",
    ],
    [b"0wSUB q g 1\n", b"3wSUB q g 1\nSUB * h 2\nUNSUB 1 3\n", b"2rPUB q 1\nx\n", b"3h"],
    [
        b"2wSUB > 1\nSUB secret.a 2\nSUB q bad 3\nPUB a.no 0\n\n",
        b"0wPUB secret.a 0\n\nPUB a.b inbox 0\n\n",
        b"2wPUB inbox 0\n\nPUB a _GR_.x 0\n\n",
        b"0tlater, much later",
        b"2g1",
    ],
    [b"0wSUB inbox.* 1\nPUB nobody inbox.1 0\n\nPUB nobody inbox.2 0\n\n", b"0p", b"0wPONG\n"],
    [b"3wSUB a 1\nSUB a a-sid-that-is-not-short\n", b"0wSUB a 1\nPUB a 9000\n^^^^^^^^^\n"],
    [b"3wSUB a.> 1\n", b"0wPUB a.^ reply.^ 1\nx\nPUB a.^^^^^ 0\n\n", b"1wPING\n", b"3p", b"3p"],
    [
        b"3wSUB a 1\n",
        b"0wPUB a 9000\n^^^^^^^^^\n",
        b"3sslow",
        b"0wPUB a 12000\n^^^^^^^^^^^^\nPUB a 1\nx\nPUB a 1\ny\n",
        b"0hPUB a 1\nz\n",
        b"0tmore than a second",
    ],
)
STEPS = [b"~~%d%c" % (who, what) for who in range(4) for what in b"wrhpgst"]
WORDS = [
    *STEPS,
    *(b"PUB ", b"HPUB ", b"SUB ", b"UNSUB ", b"PING\r\n", b"PONG\r\n", b"CONNECT {}\r\n", b"\r\n"),
    *(b"PUB a 1\r\nx\r\n", b"PUB a.b r 0\r\n\r\n", b"HPUB a 1 1\r\nx\r\n", b"UNSUB 1 2\r\n"),
    *(b"SUB a 1\r\n", b"SUB > 2\r\n", b"SUB a g 3\r\n", b"SUB *.b 4\r\n", b"\t", b"^"),
    *b"secret. .* .> .. $SYS. _GR_. $JS.ACK. good.a 999999999 8192 true false null 1e999".split(),
    *b'"verbose": "pedantic": "echo": "headers": "no_responders": "subduct_datagram":'.split(),
]
BETWEEN_PHRASES = phrases.BETWEEN_OPERATIONS


def generate(random):
    return phrases.step(random, ROLES)


def check(data):
    return check_script(data, ROLES)
