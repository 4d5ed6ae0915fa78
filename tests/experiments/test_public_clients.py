"""Loads through the clients that applications use, in plans and between two programs."""

import subprocess
import sys

import pytest

from subduct_experiments.lab import Lab

pytestmark = pytest.mark.kernel

TIMES = {"warmup": "10ms", "duration": "100ms", "drain": "10s", "payload_bytes": 64}
PACED = TIMES | {"kind": "fixed_rate", "rate": "1k"}
LOADS = {
    "paced": PACED | {"fanout": 2, "queue_members": 2},
    "round trip": PACED | {"kind": "round_trip"},
    "services": PACED
    | {"mesh": 5, "replies": "answered", "header_bytes": 40, "bystander_rate": 200},
    "flat out": TIMES | {"kind": "flat_out", "fanout": 2},
    "feed": TIMES | {"kind": "flat_out", "subjects": 500, "popularity": "zipf", "prefixes": 3},
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as made:
        yield made


@pytest.mark.parametrize("transport", ["tcp", "datagram"])
@pytest.mark.parametrize("client", ["asyncio", "blocking"])
@pytest.mark.parametrize("load", LOADS)
def test_every_delivery_is_checked(lab, load, client, transport):
    variant = {"broker": "subduct", "transport": transport, "client": client, "offload": "full"}
    run = lab.measure(variant, LOADS[load]).columns
    assert run["status"] == "ok", run["error"]
    assert (run["lost"], run["duplicated"], run["client"]) == (0, 0, client)
    assert run["received"] == run["sent"] * run["fanout"] > 0
    assert (run["kernel_deliveries"] >= run["received"]) == (transport == "datagram")


def test_the_programs_print_a_figure_for_each_row():
    flags = "--repeats", "1", "--seconds", "0.05", "--only", "bare|datagrams$|nats-py"
    command = [sys.executable, "-m", "subduct_experiments.applications", *flags]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    rows = [row for row in rows if row and row[-1].isdigit()]
    assert len(rows) == 10 and {row[-1] for row in rows} == {"0"}
