"""For states that another process shows only when it is asked."""

import time

from harness import virtio

# The factor for every timeout. Tests on virtio-net run on an emulated CPU.
SLOWDOWN = 10 if virtio.ADDRESSES else 1


def eventually(probe, timeout_s=20):
    deadline = time.monotonic() + timeout_s * SLOWDOWN
    while not (result := probe()):
        assert time.monotonic() < deadline, "the state never came"
        time.sleep(0.005)
    return result
