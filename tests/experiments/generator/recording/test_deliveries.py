import random

import pytest

from subduct_experiments.errors import RunError
from subduct_experiments.generator.recording.deliveries import (
    HORIZON_MESSAGES,
    MessageCounter,
    Schedule,
)


def counter_of(published):
    schedule = Schedule()
    schedule.advance(published)
    return schedule, MessageCounter(schedule)


def counts(counter):
    return counter.received, counter.duplicated, counter.reordered


@pytest.mark.parametrize("seed", range(5))
def test_counts_agree_with_a_set_of_everything_seen(seed):
    rng = random.Random(seed)
    _, counter = counter_of(10**6)
    seen, highest, duplicated, reordered = set(), 0, 0, 0
    for _ in range(3000):
        first, count = max(1, highest + rng.choice([1, 1, 1, 9, 0, -20])), rng.randint(1, 5)
        counter.record(first, count)
        for number in range(first, first + count):
            duplicated += number in seen
            reordered += number not in seen and number < highest
            seen.add(number)
            highest = max(highest, number)
    assert duplicated and reordered
    assert counts(counter) == (len(seen), duplicated, reordered)


def test_an_old_gap_does_not_turn_a_later_duplicate_into_a_delivery():
    _, counter = counter_of(2 * HORIZON_MESSAGES)
    counter.record(2, HORIZON_MESSAGES + 5)
    counter.record(1 + HORIZON_MESSAGES)
    assert counts(counter) == (HORIZON_MESSAGES + 5, 1, 0)


def test_a_delivery_too_old_to_classify_fails_the_run():
    _, counter = counter_of(2 * HORIZON_MESSAGES)
    counter.record(HORIZON_MESSAGES + 5)
    with pytest.raises(RunError, match="too far out of order"):
        counter.record(2)


def test_a_message_that_was_never_published_fails_the_run():
    _, counter = counter_of(3)
    with pytest.raises(RunError, match="message 4, which was never published"):
        counter.record(1, 4)


def test_stragglers_and_gaps_of_the_warm_up_are_not_counted():
    schedule, counter = counter_of(10)
    counter.record(5)
    schedule.begin(0, 1)
    counter.reset()
    schedule.advance(2)
    counter.record(3)
    counter.record(10, 3)
    assert counts(counter) == (2, 0, 0)


@pytest.mark.parametrize(("publishers", "turn"), [(2, 1), (3, 4), (7, 50)])
def test_order_counts_for_each_publisher_apart(publishers, turn):
    rng, schedule, total = random.Random(publishers), Schedule(publishers, turn), 5000
    schedule.advance(total)
    counter, streams = MessageCounter(schedule), [[] for _ in range(publishers)]
    for number in range(1, total + 1):
        streams[(number - 1) // turn % publishers].append(number)
    last = streams[-1]
    last[100], last[101] = last[101], last[100]
    del streams[0][200]
    streams[0].insert(300, streams[0][10])
    while streams := [stream for stream in streams if stream]:
        stream, count = rng.choice(streams), 1
        while count < min(len(stream), 20) and stream[count] == stream[0] + count:
            count += 1
        counter.record(stream[0], count)
        del stream[:count]
    assert counts(counter) == (total - 1, 1, 1)
