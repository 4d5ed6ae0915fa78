from random import Random

from subduct_kernel.loader.allocator import SlotAllocator


def test_no_slot_is_handed_out_while_it_is_in_use_or_may_still_be_read():
    random, live, retired = Random(0), {}, set()
    allocator = SlotAllocator(1024, wait_for_readers=retired.clear)
    for _ in range(5000):
        if live and random.random() < len(live) / 60:
            slots = live.pop(first := random.choice(list(live)))
            allocator.retire(first, len(slots))
            retired.update(slots)
        elif (first := allocator.allocate(count := random.randint(1, 40))) is not None:
            slots = set(range(first, first + count))
            assert max(slots) < 1024
            assert slots.isdisjoint(retired.union(*live.values()))
            live[first] = slots
    for first, slots in live.items():
        allocator.retire(first, len(slots))
    allocator.reclaim()
    assert allocator.allocate(1024) == 0
    assert allocator.allocate(1) is None


def test_a_full_allocator_does_not_wait_for_readers_at_every_range_that_is_replaced():
    waits = []
    allocator = SlotAllocator(4096, wait_for_readers=lambda: waits.append(None))
    for first in [allocator.allocate(1) for _ in range(4096)]:
        allocator.retire(first, 1)
        allocator.allocate(2)
    assert 0 < len(waits) <= 64
