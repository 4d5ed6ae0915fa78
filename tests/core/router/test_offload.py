import mmap
import os
from concurrent.futures import ThreadPoolExecutor

from subduct.core import events


def watch(router):
    router.watch(mmap.mmap(-1, 1 << 20), mmap.mmap(-1, 4 << 20))


def test_a_watcher_hears_of_every_subscription_before_the_fence_may_fall(router, probe):
    old = probe.subscribe(b"old")
    assert router.take_interest_events() == []
    watch(router)
    probe.unsubscribe(old)
    heard = router.take_interest_events()
    kinds = [
        events.InterestReset,
        events.Subscribed,
        events.FenceRaised,
        events.Unsubscribed,
        events.FenceRaised,
    ]
    assert [type(event) for event in heard] == kinds
    assert heard[1].subject == b"old"


def test_a_change_is_never_heard_without_its_zone(router, probe):
    """Or the fence would fall while a wide change was still being written."""

    def churn():
        for _ in range(50_000):
            probe.unsubscribe(probe.subscribe(b"a.>"))

    watch(router)
    last_kinds = set()
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        while not churning.done():
            last_kinds.update(map(type, router.take_interest_events()[-1:]))
            os.sched_yield()
    churning.result()
    assert last_kinds == {events.FenceRaised}


def test_changes_that_nobody_reads_do_not_pile_up(router, probe):
    watch(router)
    for _ in range(20_000):
        probe.unsubscribe(probe.subscribe(b"x" * 4000))
    heard = router.take_interest_events()
    assert isinstance(heard[-1], events.InterestOverflowed)
    assert len(heard) < 20_000


def test_after_an_overflow_only_the_zones_that_changed_are_raised(router, probe):
    fence, counters = mmap.mmap(-1, 1 << 20), mmap.mmap(-1, 4 << 20)
    router.watch(fence, counters)
    before = fence[:]
    for _ in range(20_000):
        probe.unsubscribe(probe.subscribe(b"x" * 4000))
    (zone,) = [
        at for at in range(1 << 16) if before[4 * at : 4 * at + 4] != fence[4 * at : 4 * at + 4]
    ]
    router.take_interest_events()
    router.watch(fence, counters)
    assert events.FenceRaised(zone, 40_000) in router.take_interest_events()
