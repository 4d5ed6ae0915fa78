"""Loads through the clients that applications use, in plans and between two programs."""

import os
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


def run_programs(*flags, **variables):
    """Returns the table's rows as lists of words, and the errors."""
    command = [sys.executable, "-m", "subduct_experiments.applications", *flags]
    command += ["--repeats", "1", "--seconds", "0.05"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    return [row for row in rows if row and row[-1].isdigit()], done.stderr


def test_the_programs_print_a_figure_for_each_row():
    rows, _ = run_programs("--only", "bare|datagrams$|nats-py")
    assert len(rows) == 10 and {tuple(row[-2:]) for row in rows} == {("0", "0")}


@pytest.mark.nats_c
def test_nats_c_runs_with_and_without_cut_through():
    rows, _ = run_programs("--only", r"nats\.c", "--cut-through", "--link", "veth")
    assert [("cut-through" in row, row[-1]) for row in rows] == [(False, "0"), (True, "0")] * 2
    assert rows[0][-3] == rows[2][-3] == "0%" != rows[1][-3]


def test_nats_c_is_skipped_by_name_if_it_cannot_be_compiled(tmp_path):
    (tmp_path / "nats").mkdir()
    (tmp_path / "nats/nats.h").write_text("#include <absent.h>")
    flags = "--only", r"request, nats\.c|bare blocking", "--offload", "off"
    rows, errors = run_programs(*flags, CPATH=str(tmp_path))
    assert len(rows) == 1
    assert "Skipping nats.c" in errors and "apt install gcc libnats-dev" in errors
