import pytest

from subduct.frame import Frame, Kind

KEY = b"\0\0\2\1*\0\0\0\0\0\0\0"
FRAME = Frame(Kind.MSG, 0x0102030405060708, 9, KEY, b"ab", b"c", [b"x", b""])
VERSION_1 = b"SD\1\2\2\2\1\0" + b"\x08\7\6\5\4\3\2\1" + b"\x09\0\0\0" + KEY + b"abc\1\0x\0\0"


def test_a_frame_has_the_bytes_of_version_1():
    assert FRAME.encode() == VERSION_1
    assert Frame.decode(VERSION_1) == FRAME
    assert (FRAME.sid, FRAME.share) == (42, [b""])


def test_the_kinds_have_the_numbers_of_version_1():
    names = ["PUB", "MSG", "HELLO", "CHALLENGE", "PROOF", "READY", "PING", "PONG"]
    names += "ACK", "ACKED", "LAST_REPAIR", "RECEIPT"
    assert {kind.name: kind.value for kind in Kind} == dict(zip(names, range(1, 13), strict=True))


def test_any_buffer_serves_as_bytes_and_a_number_does_not():
    buffers = FRAME._replace(subject=bytearray(b"ab"), payloads=[memoryview(b"x"), bytearray()])
    assert buffers.encode() == VERSION_1
    assert Frame.decode(memoryview(VERSION_1)) == FRAME
    with pytest.raises(TypeError):
        FRAME._replace(payloads=[5]).encode()


def test_a_frame_of_any_other_length_is_refused():
    for wrong in [VERSION_1 + b"\0", *(VERSION_1[:cut] for cut in range(len(VERSION_1)))]:
        with pytest.raises(ValueError, match="bytes"):
            Frame.decode(wrong)


@pytest.mark.parametrize("at", [0, 1, 2], ids=["magic", "magic too", "version"])
def test_a_frame_of_another_version_is_refused(at):
    wrong = bytearray(VERSION_1)
    wrong[at] ^= 2
    with pytest.raises(ValueError, match="not a frame of version 1"):
        Frame.decode(bytes(wrong))


def test_every_field_may_be_as_large_as_its_length_can_say():
    payloads = [b"p" * 65_535, *[b""] * 254]
    largest = Frame(Kind.PUB, (1 << 64) - 1, (1 << 32) - 1, KEY, b"s" * 255, b"r" * 255, payloads)
    assert Frame.decode(largest.encode()) == largest


@pytest.mark.parametrize(
    "field",
    [
        {"subject": b"s" * 256},
        {"reply": b"r" * 256},
        {"payloads": [b""] * 256},
        {"payloads": [bytes(65_536)]},
        {"key": KEY[1:]},
    ],
    ids=["subject", "reply", "count", "payload", "key"],
)
def test_a_field_that_does_not_fit_is_refused(field):
    with pytest.raises(ValueError, match="frame"):
        FRAME._replace(**field).encode()
