"""What is fuzzed.

A target has `check(data)`, which raises on a fault, and `SEEDS`. For the mutator it has `WORDS`,
and `generate(random)`, which makes a phrase to put where `BETWEEN_PHRASES` matches.
"""

import importlib
from pathlib import Path

NAMES = (
    *("client", "route", "datagram", "reliable", "accounts"),
    *("config", "system", "websocket", "jwt", "certificate_name", "server", "hlog"),
)
FINDINGS = Path(__file__).parents[1] / "findings"


def load(name):
    return importlib.import_module(f"{__name__}.{name}")


def known_inputs(name):
    seeds = {f"seed-{index}": seed for index, seed in enumerate(load(name).SEEDS)}
    return seeds | {path.name: path.read_bytes() for path in sorted(FINDINGS.glob(f"{name}/*"))}
