"""The short form of `make soak-cut-through`."""

import pytest

from kernel.cut_through.early_link import MARKS
from kernel.cut_through.soak.run import soak

pytestmark = [*MARKS, pytest.mark.nats_py, pytest.mark.nats_go, pytest.mark.nats_c]

FAULTS = (
    *(f"packets {fault}" for fault in ("lost", "duplicated", "reordered", "corrupted")),
    *("wraps towards the broker", "wraps from the broker", "zero windows"),
    *("UNSUBs", "reloads", "mode switches", "broker freezes"),
)


def test_stock_clients_read_every_byte_in_order_through_every_fault():
    counts = soak(60_000, round_messages=60_000)
    assert [name for name in (*FAULTS, "MSGs cut through") if not counts.get(name)] == []
