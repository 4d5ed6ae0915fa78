"""Keeps Python's full collections short, and rare once its heap is large.

A full collection stops every Python thread, for longer the more clients there are. Python starts
one when enough objects have grown old, even if as many have been freed, so steady churn would bring
that pause again and again.
"""

import contextlib
import gc
import sys
from collections.abc import Iterator

SMALL_HEAP_BLOCKS = 500_000
FULL = 2
NEVER = 2**31 - 1


def freeze_heap() -> None:
    """Call it after imports. Later collections skip all that exists now, which is mostly code."""
    gc.freeze()


@contextlib.contextmanager
def rare_full_collections() -> Iterator[None]:
    """Collects a large heap only when it has doubled, which also bounds the garbage in it."""
    young, middle, old = gc.get_threshold()
    min_blocks = sys.getallocatedblocks()

    def after_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal min_blocks
        if phase == "stop" and info["generation"]:
            blocks = sys.getallocatedblocks()
            min_blocks = blocks if info["generation"] == FULL else min(min_blocks, blocks)
            is_allowed = blocks < SMALL_HEAP_BLOCKS or blocks > 2 * min_blocks
            gc.set_threshold(young, middle, old if is_allowed else NEVER)

    gc.callbacks.append(after_collection)
    try:
        yield
    finally:
        gc.callbacks.remove(after_collection)
        gc.set_threshold(young, middle, old)
