from random import Random

from subduct_kernel.loader.arena import Arena


def test_no_slot_is_handed_out_while_it_is_in_use_or_may_still_be_read():
    random, live, retired = Random(0), {}, set()
    arena = Arena(1024, wait_for_readers=retired.clear)
    for _ in range(5000):
        if live and random.random() < len(live) / 60:
            slots = live.pop(first := random.choice(list(live)))
            arena.retire(first, len(slots))
            retired.update(slots)
        elif (first := arena.take(count := random.randint(1, 40))) is not None:
            slots = set(range(first, first + count))
            assert max(slots) < 1024
            assert slots.isdisjoint(retired.union(*live.values()))
            live[first] = slots
    for first, slots in live.items():
        arena.retire(first, len(slots))
    arena.reclaim()
    assert arena.take(1024) == 0
    assert arena.take(1) is None


def test_a_full_arena_does_not_wait_for_readers_at_every_run_that_is_replaced():
    waits = []
    arena = Arena(4096, wait_for_readers=lambda: waits.append(None))
    for first in [arena.take(1) for _ in range(4096)]:
        arena.retire(first, 1)
        arena.take(2)
    assert 0 < len(waits) <= 64
