"""The tests from tests/kernel that change the broker's device, where they need no veth."""

import pytest

from kernel.test_real_hosts import (  # noqa: F401
    dial,
    host,
    test_a_native_program_stays_through_every_switch_and_is_idle_where_unused,
    test_a_port_of_a_bond_is_served_through_the_bond_across_a_failover,
    test_a_port_of_a_bridge_is_served_through_the_bridge,
    test_frames_are_served_before_an_earlier_program_which_still_gets_all_else,
    test_the_default_address_is_offloaded_for_either_version_of_ip,
    test_xdp_stays_native_at_a_jumbo_mtu_and_leaves_the_largest_frames_to_tc,
)

pytestmark = pytest.mark.virtio
