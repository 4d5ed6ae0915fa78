"""The colours and markers of the modes and brokers."""

import itertools

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from spark.reports import case
from subduct_spark.model.modes import mode_style

# Viénot, Brettel and Mollon's projections of linear RGB, for protanopia and deuteranopia.
DICHROMATS = [
    [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
]


def as_seen(colour, projection):
    linear = np.array(projection) @ np.array(to_rgb(colour)) ** 2.2
    return linear.clip(0) ** (1 / 2.2)


@pytest.mark.parametrize("projection", DICHROMATS)
def test_modes_can_be_told_apart_without_red_or_green(projection):
    modes = [case(mode, offload=mode) for mode in ("off", "filter", "xdp", "tc", "full")]
    peers = ("redis", "rabbitmq", "activemq", "zeromq", "nng", "nsq", "kafka", "none")
    brokers = [case(name, broker=name, transport="tcp") for name in peers]
    over_tcp = [case(name, broker=name, transport="tcp") for name in ("subduct", "nats-server")]
    for family in ([*modes, *over_tcp, case("relay", broker="relay")], brokers + over_tcp):
        seen = {each.variant: as_seen(mode_style(each).colour, projection) for each in family}
        assert len({mode_style(each).marker for each in family}) == len(family)
        for one, other in itertools.combinations(seen, 2):
            assert np.linalg.norm(seen[one] - seen[other]) > 0.12, (one, other)


def test_each_broker_has_its_own_colour():
    brokers = ["subduct", "nats-server", "relay", "none", "redis", "rabbitmq", "activemq"]
    brokers += ["zeromq", "nng", "nsq", "kafka"]
    cases = [case(broker, broker=broker, transport="tcp") for broker in brokers]
    cases.append(case("memory", broker="none", transport="memory"))
    assert len({mode_style(each).colour for each in cases}) == len(cases)
