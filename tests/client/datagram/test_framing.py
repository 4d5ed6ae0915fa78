"""Numbering frames."""

from subduct.client.datagram import framing
from subduct.client.datagram.framing import Framer, Session
from subduct.frame import Frame


def test_subjects_past_the_table_go_unnumbered_and_no_count_restarts(monkeypatch):
    monkeypatch.setattr(framing, "MAX_NUMBERED_SUBJECTS", 2)
    framer = Framer(Session(4222, 7, bytes(12), 1472))
    frames = [framer.encode_pub(name, b"", [b"", b""]) for name in b"a b c a c b".split()]
    assert [Frame.decode(frame).sequence for frame in frames] == [1, 1, 0, 3, 0, 3]


def test_taking_back_an_unnumbered_frame_changes_no_count(monkeypatch):
    monkeypatch.setattr(framing, "MAX_NUMBERED_SUBJECTS", 1)
    framer = Framer(Session(4222, 7, bytes(12), 1472))
    for sequence in 1, 0, 0:  # The first frame fills the table.
        assert Frame.decode(framer.encode_pub(b"a", b"", [b"", b""])).sequence == sequence
        framer.rewind_sequence(b"a", 2)
