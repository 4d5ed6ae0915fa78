"""How a fuzzer's input is read as a script for several connections.

Six bytes of settings come first. Each step is then `~~`, a byte for who takes it, a byte for what
it is, and its data. A `^` stands for a thousand bytes, so that short inputs make large messages.
"""

from typing import NamedTuple

from subduct.core.policy import Limits
from subduct.core.tuning import Tuning

LIMITS = (
    Limits(max_payload=1 << 17),
    Limits(max_control_line=24, max_payload=12, max_subscriptions=3, max_subscription_tokens=3),
    Limits(max_payload=200, max_pending=400, write_deadline_s=1),
    Limits(max_payload=20_000, max_pending=40_000, write_deadline_s=1, max_stall_s=0.1),
)
TUNINGS = (
    Tuning(),
    Tuning.of(off=["fast-parser", "l1", "l2", "shared-payloads"]),
    Tuning.of(off=["runs", "vectors", "l1", "admission"]),
    Tuning.of(off=["coalescing", "zones"]),
)
MAX_STEPS = 48
MAX_THOUSANDS = 80  # in one script


class Step(NamedTuple):
    who: int
    what: str
    data: bytes


class Script(NamedTuple):
    limits: Limits
    workers: int
    tracing: bool
    tuning: Tuning
    cuts: bytes
    steps: list[Step]

    @classmethod
    def read(cls, data):
        settings = data[:6].ljust(6, b"0")
        steps = data[6:].replace(b"^", b"x" * 1000, MAX_THOUSANDS).split(b"~~", MAX_STEPS)
        return cls(
            LIMITS[settings[0] % 4],
            workers=1 + settings[1] % 2,
            tracing=settings[1] % 8 >= 6,
            tuning=TUNINGS[settings[2] % 4],
            cuts=bytes(byte % 48 for byte in settings[3:]),
            steps=[Step(step[0], chr(step[1]), step[2:]) for step in steps if len(step) > 1],
        )


def seeds(*scripts):
    """Each script under several settings. Its steps are given with `\\n` for CRLF, but frames."""
    texts = [
        b"".join(
            b"~~" + (step if step[1:2] == b"f" else step.replace(b"\n", b"\r\n")) for step in steps
        )
        for steps in scripts
    ]
    settings = b"000000", b"0115A2", b"102013", b"213700", b"300Z1Z", b"372009"
    return [prefix + text for text in texts for prefix in settings]
