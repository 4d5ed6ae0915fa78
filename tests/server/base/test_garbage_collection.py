"""Each heap is in a process of its own, since pytest's would blur the sizes."""

import subprocess
import sys

CHURN = """
import contextlib, gc, sys
from subduct.server.base.garbage_collection import rare_full_collections

def new():
    made = []
    if {cyclic}:
        made.append(made)
    return made

with rare_full_collections() if {rare} else contextlib.nullcontext():
    live = [new() for _ in range({objects})]
    gc.collect()
    collections, blocks, most = gc.get_stats()[2]["collections"], sys.getallocatedblocks(), 0
    for at in range(0, 2_000_000, 20_000):
        at %= len(live)
        live[at : at + 20_000] = [new() for _ in range(20_000)]
        most = max(most, sys.getallocatedblocks())
    print(gc.get_stats()[2]["collections"] - collections, most / blocks)
"""


def churn(*, objects=600_000, rare=True, cyclic=False):
    """The full collections that it brought, and how far the heap grew."""
    program = CHURN.format(objects=objects, rare=rare, cyclic=cyclic)
    return map(float, subprocess.check_output([sys.executable, "-c", program]).split())


def test_churn_in_a_large_heap_brings_no_full_collection():
    (ours, _), (pythons, _) = churn(), churn(rare=False)
    assert ours == 0 < pythons


def test_garbage_with_cycles_is_collected_once_it_has_doubled_the_heap():
    collections, growth = churn(cyclic=True)
    assert collections > 0
    assert 2 < growth < 2.2


def test_a_small_heap_is_collected_as_often_as_ever():
    (ours, _), (pythons, _) = churn(objects=100_000), churn(objects=100_000, rare=False)
    assert ours == pythons > 0
