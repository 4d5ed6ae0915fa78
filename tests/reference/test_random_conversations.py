"""Random conversations, cut at random bytes, get the same answers from nats-server and from us.

SUBDUCT_WORLDS=200 tries that many random configurations in place of the first ten.
"""

import contextlib
import os
from random import Random

import pytest

from reference.brokers import both
from reference.conversations import random_conversation
from reference.random_configs import KINDS, RandomConfig
from reference.replay import Delivery, Replayer

pytestmark = pytest.mark.nats_server_2_9

CONFIGS = int(os.environ.get("SUBDUCT_WORLDS", 10))
CONVERSATIONS = 15
# Their number shares no factor with that of the kinds, so each kind meets each of them in time.
ENGINES = [("uring", 1), ("epoll", 3), ("epoll", 1), ("uring", 3)]


def describe(config, turns):
    sent = (f"{turn.connection}: {turn.pieces!r:.1500}" for turn in turns)
    return "\n".join([str(config.settings), *sent])


def compare(brokers, config, turns):
    """Returns the number of deliveries."""
    deliveries = 0
    with contextlib.ExitStack() as stack:
        replayers = [stack.enter_context(contextlib.closing(Replayer(each))) for each in brokers]
        for count, turn in enumerate(turns, 1):
            ours, theirs = (replayer.play(turn) for replayer in replayers)
            assert ours == theirs, describe(config, turns[:count])
            deliveries += sum(type(each) is Delivery for heard in ours.values() for each in heard)
    return deliveries


@pytest.mark.parametrize("seed", range(CONFIGS))
def test_random_conversations_get_nats_servers_answers(seed):
    config = RandomConfig(Random(seed), KINDS[seed % len(KINDS)])
    engine, workers = ENGINES[seed % len(ENGINES)]
    with both(config.text, "--io", engine, "--workers", str(workers)) as brokers:
        deliveries = sum(
            compare(brokers, config, list(random_conversation(Random(f"{seed}/{number}"), config)))
            for number in range(CONVERSATIONS)
        )
    assert deliveries > CONVERSATIONS
