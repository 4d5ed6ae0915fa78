"""Loses, repeats, delays and damages a share of the packets on a link, with no need for netem.

A TC program at the clients' end diverts packets of both directions to a TAP, which finishes their
checksums. A thread reads them there, and puts them back on the wire.
"""

import collections
import contextlib
import heapq
import os
import random
import select
import socket
import threading
import time

from harness.devices import attached, open_tap, packet_socket
from subduct_kernel.loader.hooks import ATTACH_TCX_EGRESS, ATTACH_TCX_INGRESS

ETHERNET_BYTES, HEADER_BYTES = 14, 86
FAULTS = "lost", "duplicated", "reordered", "corrupted"
BOTH_WAYS = ATTACH_TCX_INGRESS, ATTACH_TCX_EGRESS


def diverter(one_in, ifindex):
    return [
        (0x85, 0, 0, 7),  # r0 = bpf_get_prandom_u32()
        (0x97, 0, 0, one_in),  # r0 %= one_in
        (0x15, 0, 2, 0),  # if r0 == 0, skip two
        (0xB7, 0, 0, -1),  # r0 = TCX_NEXT
        (0x95, 0, 0, 0),  # exit
        (0xB7, 1, 0, ifindex),  # r1 = ifindex
        (0xB7, 2, 0, 0),  # r2 = 0
        (0x85, 0, 0, 23),  # r0 = bpf_redirect(r1, r2)
        (0x95, 0, 0, 0),  # exit
    ]


class FaultyWire(contextlib.ExitStack):
    def __init__(self, link, one_in, seed=0, faults=FAULTS, hooks=BOTH_WAYS):
        super().__init__()
        self.counts, self._random, self._faults = collections.Counter(), random.Random(seed), faults
        self._held = []  # a heap of when each packet is due
        ends = packet_socket(link.near, "near0"), packet_socket(link.far, "far0")
        self._by_mac = {self.enter_context(end).getsockname()[4]: end for end in ends}
        self._tap, self._done = open_tap(link.far, "faults0"), os.eventfd(0)
        self.callback(os.close, self._tap)
        self.callback(os.close, self._done)
        thread = threading.Thread(target=self._run)
        thread.start()
        self.callback(thread.join)
        self.callback(os.eventfd_write, self._done, 1)
        with link.far.entered():
            steps = diverter(one_in, socket.if_nametoindex("faults0"))
        for hook in hooks:
            self.enter_context(attached(link.far, "far0", steps, hook))

    def _run(self):
        while True:
            wait_s = max(0, self._held[0][0] - time.monotonic()) if self._held else None
            ready = select.select([self._tap, self._done], [], [], wait_s)[0]
            if self._done in ready:
                return
            if ready and (packet := os.read(self._tap, 1 << 16))[6:12] in self._by_mac:
                self._spoil(packet)
            while self._held and self._held[0][0] <= time.monotonic():
                packet = heapq.heappop(self._held)[1]
                with contextlib.suppress(OSError):  # It was diverted again, or a queue is full.
                    self._by_mac[packet[6:12]].send(packet)

    def _spoil(self, packet):
        fault, later_s = self._random.choice(self._faults), self._random.uniform(0.002, 0.008)
        self.counts[fault] += 1
        if fault == "corrupted":  # One bit, which a checksum always shows. Half are in the headers.
            end = self._random.choice([len(packet), min(len(packet), HEADER_BYTES)])
            damaged = bytearray(packet)
            damaged[self._random.randrange(ETHERNET_BYTES, end)] ^= 1 << self._random.randrange(8)
            packet = bytes(damaged)
        delays_s = {
            "lost": [],
            "duplicated": [0, self._random.choice([0, later_s])],
            "reordered": [later_s],
            "corrupted": [0],
        }
        for delay_s in delays_s[fault]:
            heapq.heappush(self._held, (time.monotonic() + delay_s, packet))
