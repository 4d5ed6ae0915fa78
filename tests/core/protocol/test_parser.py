from random import Random

import pytest

from subduct.core.protocol.parser import Verb
from subduct.core.testing.probe import parse_first, parse_first_fast

OPERATIONS = [
    (b"PUB a.b 2\r\nhi\r\n", Verb.PUB, (b"a.b", b"", 0, b"hi")),
    (b"PUB a  0\r\n\r\n", Verb.PUB, (b"a", b"", 0, b"")),
    (b"PUB a 12 3\r\n\r\n\0\r\n", Verb.PUB, (b"a", b"12", 0, b"\r\n\0")),
    (b"pub\t a \t back  1 \nx\r\n", Verb.PUB, (b"a", b"back", 0, b"x")),
    (
        "PUB 天気.größe.東京 1\r\nx\r\n".encode(),
        Verb.PUB,
        ("天気.größe.東京".encode(), b"", 0, b"x"),
    ),
    (b"PUB a\x01b 1\r\nx\r\n", Verb.PUB, (b"a\x01b", b"", 0, b"x")),
    (b"HPUB a r 2 3\r\nabc\r\n", Verb.PUB, (b"a", b"r", 2, b"abc")),
    (b"SUB a.* 1\r\n", Verb.SUB, (b"a.*", b"", b"1")),
    (b"Sub a workers x9\n", Verb.SUB, (b"a", b"workers", b"x9")),
    (b"UNSUB 1\r\n", Verb.UNSUB, (b"1", -1)),
    (b"UNSUB 1 25\r\n", Verb.UNSUB, (b"1", 25)),
    (b"UNSUB 1 soon\r\n", Verb.UNSUB, (b"1", -1)),
    (b'CONNECT{"a": 1}\r\n', Verb.CONNECT, (b'{"a": 1}',)),
    (b"PING\r\n", Verb.PING, ()),
    (b"pong and more\n", Verb.PONG, ()),
    (b"+OK\r\n", Verb.IGNORED, ()),
    (b"-ERR 'no'\r\n", Verb.ERR, (b"'no'",)),
]


@pytest.mark.parametrize(("text", "verb", "arguments"), OPERATIONS)
def test_an_operation_is_read_and_nothing_after_it(text, verb, arguments):
    assert parse_first(text) == (verb, len(text), arguments)
    assert parse_first(text + b"PUB next 1\r\nx\r\n") == (verb, len(text), arguments)


@pytest.mark.parametrize("text", [text for text, *_ in OPERATIONS])
def test_an_operation_cut_at_any_byte_waits_for_no_more_than_its_rest(text):
    for cut in range(1, len(text)):
        verb, awaited, _ = parse_first(text[:cut])
        assert verb == Verb.INCOMPLETE
        assert awaited == 0 or cut < awaited <= len(text)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (b"X", Verb.UNKNOWN_OPERATION),
        (b"PUBL", Verb.UNKNOWN_OPERATION),
        (b"\r\n", Verb.UNKNOWN_OPERATION),
        (b"PUB a 2\r\nhi\n", Verb.UNKNOWN_OPERATION),
        (b"PUB a 2\r\nhi\rx", Verb.UNKNOWN_OPERATION),
        (b"PUB a\r\n", Verb.BAD_ARGUMENTS),
        (b"PUB  5\r\n", Verb.BAD_ARGUMENTS),
        (b"PUB a -1\r\n", Verb.BAD_ARGUMENTS),
        (b"PUB a 1x\r\n", Verb.BAD_ARGUMENTS),
        (b"PUB a 0000000001\r\n", Verb.BAD_ARGUMENTS),
        (b"PUB a 18446744073709551617\r\n", Verb.BAD_ARGUMENTS),
        (b"PUB a b c 1\r\n", Verb.BAD_ARGUMENTS),
        (b"HPUB a 3 2\r\n", Verb.BAD_ARGUMENTS),
        (b"SUB a\r\n", Verb.BAD_ARGUMENTS),
        (b"SUB a b c d e f\r\n", Verb.BAD_ARGUMENTS),
        (b"UNSUB \r\n", Verb.BAD_ARGUMENTS),
        (b"PUB a 1048577\r\n", Verb.PAYLOAD_TOO_LARGE),
        (b"PUB " + b"a" * 4095 + b" 0\r\n\r\n", Verb.LINE_TOO_LONG),
        (b"SUB " + b"a" * 4097, Verb.LINE_TOO_LONG),
        (b"SUB " + b" " * 5000, Verb.LINE_TOO_LONG),
    ],
    ids=lambda value: repr(value)[:32],
)
def test_a_fault_is_named_as_soon_as_it_shows(text, fault):
    assert parse_first(text)[0] == fault


ROUTED = [
    (b"RMSG $G a 2\r\nhi\r\n", Verb.PUB, (b"a", b"", 0, b"hi")),
    (b"RMSG $G a back 0\r\n\r\n", Verb.PUB, (b"a", b"back", 0, b"")),
    (b"RMSG $G a + 0\r\n\r\n", Verb.PUB, (b"a", b"+", 0, b"")),
    (b"RMSG $G a + back p q 0\r\n\r\n", Verb.PUB, (b"a", b"back", 0, b"", b"p", b"q")),
    (b"HMSG $G a | p 7 1 2\r\nhi\r\n", Verb.PUB, (b"a", b"", 1, b"hi", b"p", b"7")),
    (b"RS+ $G a.*\r\n", Verb.SUB, (b"a.*", b"", b"$G a.*", -1)),
    (b"RS+ $G a q 3\r\n", Verb.SUB, (b"a", b"q", b"$G a q", 3)),
    (b"RS- $G a q\r\n", Verb.UNSUB, (b"$G a q", -1)),
    (b"RS+ $SYS a\r\n", Verb.SUB, (b"a", b"", b"$SYS a", -1)),
    (b"RMSG $SYS a 6\r\nPING\r\n\r\n", Verb.PUB, (b"a", b"", 0, b"PING\r\n")),
    (b"INFO {}\r\n", Verb.INFO, (b"{}",)),
]


@pytest.mark.parametrize(("text", "verb", "arguments"), ROUTED)
def test_a_routes_operation_is_read_only_when_it_is_whole(text, verb, arguments):
    assert parse_first(text + b"PING\r\n", route=True) == (verb, len(text), arguments)
    verbs = {parse_first(text[:cut], route=True)[0] for cut in range(1, len(text))}
    assert verbs == {Verb.INCOMPLETE}
    if plain := parse_first_fast(text, route=True):
        assert plain == (len(text), arguments)


@pytest.mark.parametrize(
    "line",
    [b"RMSG $G 1", b"RMSG $G a x", b"RMSG $G a b c 1", b"HMSG $G a 1", b"RS+ $G", b"RS+ $G a q"],
)
def test_a_routes_bad_arguments_are_named(line):
    assert parse_first(line + b"\r\n", route=True)[0] == Verb.BAD_ARGUMENTS


def test_clients_and_routes_do_not_have_each_others_verbs():
    assert parse_first(b"RMSG $G a 0\r\n\r\n")[0] == Verb.UNKNOWN_OPERATION
    assert parse_first(b"PUB a 0\r\n\r\n", route=True)[0] == Verb.UNKNOWN_OPERATION
    assert parse_first_fast(b"RMSG $G a 0\r\n\r\n") is None
    assert parse_first_fast(b"PUB a 0\r\n\r\n", route=True) is None


def test_arguments_may_fill_the_line_limit():
    assert parse_first(b"PUB " + b"a" * 4094 + b" 0\r\n\r\n")[0] == Verb.PUB


def test_hpub_needs_a_client_that_asked_for_headers():
    assert parse_first(b"HPUB a 0 0\r\n\r\n", headers=False)[0] == Verb.BAD_ARGUMENTS
    assert parse_first_fast(b"HPUB a 1 1\r\nx\r\n", headers=False) is None


VERBS = b"PUB", b"HPUB", b"RMSG $G", b"HMSG $G"


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("vectors", [True, False])
def test_the_fast_path_takes_what_clients_send_and_nothing_that_is_cut_short(vectors, verb):
    options = {"vectors": vectors, "route": b"$G" in verb}
    for length in range(2, 120):
        word, payload = b"w" * length, bytes(length * length // 2)
        header_size = length * verb.startswith(b"H")
        sizes = b"%d " % header_size * bool(header_size) + b"%d" % len(payload)
        for line, reply in (
            (b"%b ", b""),
            (b"%b  ", b""),
            (b"%b 12 ", b"12"),
            (b"%b " + word + b" ", word),
        ):
            text = b"%b %b%b\r\n%b\r\n" % (verb, line % word, sizes, payload)
            expected = len(text), (word, reply, header_size, payload)
            assert parse_first_fast(text, **options) == expected
            for cut in *range(min(len(text), 260)), len(text) - 1:
                assert parse_first_fast(text[:cut], text[cut:], **options) is None


@pytest.mark.parametrize("verb", VERBS)
def test_what_the_fast_path_takes_the_full_parser_reads_the_same(verb):
    random, taken, route = Random(1), 0, b"$G" in verb
    for _ in range(50_000):
        words = [b"a1"[random.randrange(2) :] * random.choice([1, 4, 9, 30]) for _ in range(2)]
        size = random.choice([0, 3, 12])
        sizes = [b"%d" % random.choice([0, 1, 3, 12])] * verb.startswith(b"H") + [b"%d" % size]
        line = b" ".join([verb, *words[: random.randint(1, 2)], *sizes])
        text = bytearray(b"%b\r\n%b\r\n\r\n" % (line, b"1" * size))
        for _ in range(random.randint(1, 2)):
            at = random.randrange(len(text))
            text[at : at + random.randrange(2)] = random.choices(
                b" \t\r\n\0\xff01a", k=random.randrange(2)
            )
        if found := parse_first_fast(bytes(text), route=route):
            assert parse_first(bytes(text), route=route) == (Verb.PUB, *found)
            taken += 1
    assert taken > 2000
