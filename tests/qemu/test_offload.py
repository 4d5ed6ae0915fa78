"""The tests of delivery from tests/kernel, and what only a real driver can show."""

import json
import re

import pytest

from harness.link import BROKER, BROKER_6
from kernel import test_networks, test_offload
from kernel.test_networks import (  # noqa: F401
    SUBSCRIBE,
    assert_kernel_serves,
    test_a_monitor_on_the_brokers_own_host_is_served_by_userspace_and_ends_no_offload,
    test_a_receiver_is_followed_to_a_new_hardware_address,
    test_clones_that_cannot_be_sent_are_counted,
    test_ipv4_and_ipv6_clients_reach_each_other_through_userspace,
    test_link_local_clients_are_offloaded,
)
from kernel.test_offload import (  # noqa: F401
    test_a_monitor_on_everything_leaves_datagram_subscribers_to_the_kernel,
    test_a_queue_group_with_a_stream_member_is_left_to_userspace,
    test_a_request_and_its_reply_both_pass_while_the_daemon_is_frozen,
    test_a_request_that_nobody_serves_gets_its_answer,
    test_each_queue_group_shares_its_messages_evenly_while_the_daemon_is_frozen,
    test_explain_names_the_path_that_a_frame_then_takes,
    test_mode_switches_and_churn_under_traffic_lose_and_double_nothing,
    test_offloaded_subjects_arrive_exactly_once_while_the_daemon_is_frozen,
    test_ping_and_tcp_on_the_same_interface_are_unharmed,
    test_unwanted_frames_reach_userspace_only_with_offload_off,
)
from kernel.test_unsub_counts import (  # noqa: F401
    test_the_kernel_serves_a_count_to_its_end_while_the_daemon_is_frozen,
)

pytestmark = pytest.mark.virtio

XDP_ATTACHED_DRV = 1


def sent_by_the_drivers_xdp(link):
    """Linux 6.1 has a count for each queue, and no total."""
    counts = re.findall(r"\brx_(?:queue_\d+_)?xdp_tx: (\d+)", link.near.run("ethtool -S near0"))
    return sum(map(int, counts))


def test_the_program_runs_in_the_driver(shared, dial):
    publisher, subscriber = dial(), dial()
    subscriber.ask(SUBSCRIBE)
    assert "driver: virtio_net" in shared.near.run("ethtool -i near0")
    (device,) = json.loads(shared.near.run("ip -j link show near0"))
    assert device["xdp"]["mode"] == XDP_ATTACHED_DRV
    before = sent_by_the_drivers_xdp(shared)
    assert_kernel_serves(shared, publisher, subscriber)
    assert sent_by_the_drivers_xdp(shared) == before + 1


def test_the_driver_forwards_tagged_frames_within_and_between_vlans(shared, dial):
    before = sent_by_the_drivers_xdp(shared)
    # virtio-net never takes a tag out of a packet.
    test_networks.test_clients_on_vlans_of_the_interface_are_offloaded(shared, dial, True)
    assert sent_by_the_drivers_xdp(shared) == before + 5


@pytest.mark.parametrize("broker", [BROKER, BROKER_6])
@pytest.mark.parametrize("mode", ["tc", "full"])
def test_checksums_hold_whichever_end_leaves_them_to_its_device(shared, dial, mode, broker):
    shared.control.set_offload("off", detach=True)  # Under XDP the driver turns offloads off.
    shared.control.set_offload(mode)
    publisher, subscriber = dial(host=broker), dial(host=broker)
    subscriber.ask(SUBSCRIBE)
    for far, near in ("off", "off"), ("on", "off"), ("off", "on"), ("on", "on"):
        shared.far.run(f"ethtool -K far0 tx {far}")
        shared.near.run(f"ethtool -K near0 tx {near}")
        assert_kernel_serves(shared, publisher, subscriber)


def test_random_subscriptions_get_just_what_matches(shared, dial):
    test_offload.test_every_mode_delivers_to_just_the_subscriptions_that_match_and_may_read(
        shared, dial, set_permissions=None, mode="full", seed=8, has_rules=False
    )
