"""The route protocol: two other nodes, and two clients of this one."""

from fuzz import phrases
from fuzz.script import seeds
from fuzz.script_runner import Role, check_script
from fuzz.targets.client import STEPS
from subduct.core.policy import Options

ROLES = (
    Role(is_route=True),
    Role(Options(headers=False), is_route=True),
    Role(is_restricted=True),
    Role(),
)
SEEDS = seeds(
    [b"3wSUB a.* 1\nUNSUB 1 3\n", b"0wRMSG $G a.b 2\nhi\nRMSG $G a.c r 0\n\nPING\n", b"0p"],
    [b"2wSUB > 1\n", b"1wHMSG $G a r 12 14\nNATS/1.0\n\nhi\nRMSG $G secret.a 0\n\nrmsg X a 0\n\n"],
    [
        b"0wRS+ $G a.>\nRS+ $G a.b\nRS+ $SYS a\n",
        b"1wRS+ $G *.b\n",
        b"3wPUB a.b r 1\nx\nHPUB a.b 2 3\nxyz\n",
        b"0wRS- $G a.>\n-ERR 'no'\n",
    ],
    [
        b"0wRS+ $G q g 2\nRS+ $G q h 1\nRS+ $G q\n",
        b"1wRS+ $G q g 7\nRS+ $G q g 1\n",
        b"3wPUB q r 1\nx\nPUB q 0\n\n",
        b"1hRS- $G q g\n",
    ],
    [
        b"2wSUB q g 1\n",
        b"3wSUB q g 1\nSUB q h 2\n",
        b"0wRMSG $G q + r g h 1\nx\nRMSG $G q | g 0\n\n",
    ],
    [
        b'0wINFO {"server_id":"N","ip":"nats-route://u:p@[::1]:1/","connect_urls":["a:1",2]}\n'
        b"CONNECT {}\n+OK\nPONG\n",
        b'1wINFO {"client_id":1}\n',
    ],
    [b"3wSUB a 1\nSUB a 2\n", b"0rRMSG $G a 1\nx\n", b"1wRMSG $G a 9000\n^^^^^^^^^\n"],
    [
        b"0wRS+ $G a\n",
        b"3wPUB a 9000\n^^^^^^^^^\n",
        b"0sslow",
        b"3wPUB a 12000\n^^^^^^^^^^^^\nPUB a 1\nx\n",
        b"0tmore than a second",
    ],
)
WORDS = [
    *STEPS,
    *(b"RMSG $G ", b"HMSG $G ", b"RS+ $G ", b"RS- $G ", b"PING\r\n", b" + ", b" | ", b"\r\n"),
    *(b"RMSG $G a 1\r\nx\r\n", b"RMSG $G q | g 0\r\n\r\n", b"RS+ $G >\r\n", b"RS+ $G a g 1\r\n"),
    *(b"SUB a 1\r\n", b"SUB > g 2\r\n", b"UNSUB 1 1\r\n", b"PUB a r 0\r\n\r\n", b"\t", b"^"),
    *rb'secret. .* .> _GR_. 999999999 "ldm": "cluster": "ws_connect_urls": \ud800 true'.split(),
]
BETWEEN_PHRASES = phrases.BETWEEN_OPERATIONS


def generate(random):
    return phrases.step(random, ROLES)


def check(data):
    return check_script(data, ROLES)
