"""The datagram frame: two clients with sessions, one without, and another node."""

from fuzz import phrases
from fuzz.script import seeds
from fuzz.script_runner import SECRET, Role, check_script
from subduct.frame import MAX_BYTES, Frame, Kind

ROLES = (
    Role(max_frame=MAX_BYTES),
    Role(is_restricted=True, max_frame=80),
    Role(),
    Role(is_route=True),
)


def raw(kind, *fields, place=0, sequence=1):
    return b"%df" % place + Frame(kind, sequence, place, SECRET, *fields).encode()


SEEDS = seeds(
    [raw(Kind.HELLO), raw(Kind.PROOF), raw(Kind.PING), raw(Kind.PING, place=2), raw(Kind.MSG)],
    [b"1wSUB a.* 1\n", b"2wSUB > 1\n", raw(Kind.PUB, b"a.b", b"r", [b"one", b"", b"three"])],
    [
        b"0wSUB a 7\nUNSUB 7 3\nSUB a x\n",
        raw(Kind.PUB, b"a", b"", [b"x"], place=1),
        raw(Kind.PUB, b"a", b"", [b"y", b"z", b"!"], place=1, sequence=2),
    ],
    [b"0wSUB q g 1\n", b"1wSUB q g 2\n", b"3wRS+ $G q h 1\nRS+ $G >\n", b"0Fq,r,1,2,3", b"0Kq,,1"],
    [b"1wSUB > 1\n", b"0Fa,inbox,1", b"1Finbox,,1,2,3", b"0Fsecret.a,,1", b"1Fa,_GR_.x,1", b"1g1"],
    [b"3wRS+ $G a\n", b"0Fa,r,1,2"],
    [b"0wSUB inbox 1\n", b"0Fnobody,inbox,1,2", b"0h", b"0Fa,,1"],
    [b"0wSUB a 1\n", b"1wSUB a 1\n", b"0Fa,,^^^^,^^^^", b"0Fa,,^^^^^^^^^", b"2wHPUB a 1 1\nx\n"],
    [b"0wSUB * 1\n", b"2rPUB a 0\n\nPUB a 0\n\n", b"3rRMSG $G a 0\n\nRMSG $G b 0\n\n"],
)
WORDS = [
    *(b"~~%d%c" % (who, what) for who in range(4) for what in b"wfFKgh"),
    *(b"~~" + raw(kind) for kind in Kind),
    *(b"SUB a 1\r\n", b"SUB > 2\r\n", b"SUB a g 3\r\n", b"UNSUB 1 2\r\n", b"PUB a 1\r\nx\r\n"),
    *(SECRET, b"SD\x01\x01", b"\0\0", b"\xff\xff", b",", b",,,,,,,,", b"^", b"secret.", b"_GR_."),
]
BETWEEN_PHRASES = phrases.BETWEEN_OPERATIONS


def generate(random):
    return phrases.step(random, ROLES)


def check(data):
    return check_script(data, ROLES)
