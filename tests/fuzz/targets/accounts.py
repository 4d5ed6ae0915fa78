"""Imports, mappings and their transforms: two accounts that trade, and another node.

A client of a third account only listens, and must hear nothing.
"""

from fuzz import phrases
from fuzz.script import Script, Step, seeds
from fuzz.script_runner import Role, ScriptRun, SteppedCore
from fuzz.targets import client, datagram
from subduct.core.policy import Routing, ServiceImport, StreamImport, SubjectMapping
from subduct.frame import MAX_BYTES

ROLES = (
    Role(account="A"),
    Role(account="B", is_restricted=True, max_frame=MAX_BYTES),
    Role(account="C"),
    Role(is_route=True),
)
CUTS = "{{split(1,a)}}.{{sliceFromRight(1,2)}}.{{splitFromLeft(1,1)}}.{{partition(3,1)}}.>"
ROUTINGS = {
    "A": Routing(
        (StreamImport("B", "*.*", "$2.$1"),),
        (ServiceImport("B", "inbox", "q", "stream", 0.5),),
        (SubjectMapping("*.b.>", ((CUTS, 70),)), SubjectMapping("b", (("a", 100),))),
    ),
    "B": Routing(
        (StreamImport("A", ">", ">"), StreamImport("A", "a.>", "a.a.>")),
        (ServiceImport("A", "q", "a"), ServiceImport("A", "*.b", "$1")),
        (SubjectMapping("a.*", (("{{split(1,a)}}", 50), ("q", 50))),),
    ),
}
SEEDS = seeds(
    [b"0wSUB > 1\n", b"1wSUB > 1\nSUB a g 2\nUNSUB 2 1\n", b"0wPUB a.b 1\nx\nPUB b 0\n\n"],
    [
        b"0wSUB a 1\n",
        b"1wSUB inbox 1\nHPUB q inbox 2 3\nxyz\nPUB a.aa 0\n\n",
        b"1Fq,inbox,1,2",
        b"1h",
    ],
    [
        b"0wSUB >  1\nPUB banana.b.c r 0\n\nPUB inbox r 0\n\n",
        b"1wSUB q g 1\n",
        b"0rPUB inbox r 1\nx\n",
    ],
    [
        b"3wRS+ A >\nRS+ B q g 1\nRS+ D a\n",
        b"1wSUB a.> 1\nPUB q r 0\n\n",
        b"3wRMSG A a.b 0\n\n",
        b"1g",
    ],
)
WORDS = [*client.WORDS, *datagram.WORDS, b" A ", b" B ", b"_R_.", b"Nats-Request-Info:", b".b."]
BETWEEN_PHRASES = phrases.BETWEEN_OPERATIONS


def generate(random):
    return phrases.step(random, ROLES).replace(b"$G", random.choice([b"A", b"B"]))


def check(data):
    """A core is not used twice, since it keeps the requests and the accounts that it has seen."""
    script = Script.read(data)
    others = [step for step in script.steps if step.who % len(ROLES) != 2]
    script = script._replace(steps=[Step(2, "w", b"SUB > 1\r\nSUB > g 2\r\n"), *others])
    core = SteppedCore(script.tuning, script.workers)
    for name, routing in ROUTINGS.items():
        core.router.set_routing(name, routing)
    run = ScriptRun(core, script, ROLES)
    is_addressed = any(step.who % len(ROLES) == 3 and b"C" in step.data for step in script.steps)
    assert is_addressed or not run.transcripts[2].messages, "a message reached another account"
    return run
