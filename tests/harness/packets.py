"""Ethernet packets made by hand, and a way to run the BPF programs on them."""

import ctypes
import struct
from ipaddress import ip_address

from subduct.core.router.router import Router
from subduct.core.testing.probe import SublistProbe
from subduct.frame import Frame
from subduct.trusted_paths import trusted
from subduct_kernel.layout import Capacity
from subduct_kernel.loader.cache import Cache
from subduct_kernel.loader.libbpf import libbpf
from subduct_kernel.loader.programs import Programs
from subduct_kernel.loader.segments import Segments
from subduct_kernel.loader.session_writer import SessionWriter
from subduct_kernel.table.sessions import Hop, Sessions

PORT = 4222
SERVED_MARK = b"served-mark!"
# Test runs take place on the loopback interface.
HOP = Hop(egress_ifindex=1, hook_ifindex=1, vlan=0, mtu=1500, macs=b"RECEIVBROKER")
VERDICTS = {"xdp": {1: "drop", 2: "pass", 3: "send"}, "tc": {2: "drop", -1: "pass", 7: "send"}}


def ones_complement_sum(data):
    return int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF or 0xFFFF


def packet(frame, source, target, *, check="finished", vlan=None, **ip):
    """`source` and `target` are each an address and a port."""
    body = frame.encode() if isinstance(frame, Frame) else frame
    addresses, size = source[0].packed + target[0].packed, 8 + len(body)
    pseudo = addresses + struct.pack("!HH", 17, size)
    udp = struct.pack("!HHH", source[1], target[1], size)
    checks = {
        "finished": 0xFFFF - ones_complement_sum(pseudo + udp + body) or 0xFFFF,
        "unfinished": ones_complement_sum(pseudo),
        "none": 0,
    }
    size += ip.get("extra", 0)
    protocol, options = ip.get("protocol", 17), ip.get("options", b"")
    if source[0].version == 6:
        head = struct.pack("!HIHBB", 0x86DD, 6 << 28, size, protocol, 3) + addresses
    else:
        words = 0x45 + len(options) // 4, 0, 20 + len(options) + size, 9, ip.get("fragment", 0x4000)
        head = struct.pack("!BBHHHBB", *words, 3, protocol)
        head += (
            (0xFFFF - ones_complement_sum(head + addresses + options)).to_bytes(2)
            + addresses
            + options
        )
        head = b"\x08\0" + head
    tag = b"" if vlan is None else struct.pack("!HH", 0x8100, vlan)
    return b"BROKERSENDER" + tag + head + udp + checks[check].to_bytes(2) + body


class ParsedPacket:
    def __init__(self, data):
        tagged = data[12:14] == b"\x81\0"
        self.macs, self.vlan = data[:12], int.from_bytes(data[14:16]) if tagged else None
        data = data[18 if tagged else 14 :]
        self.ip = data[: 40 if data[0] >> 4 == 6 else 20]
        end = 40 + int.from_bytes(data[4:6]) if data[0] >> 4 == 6 else int.from_bytes(data[2:4])
        udp, self.padding = data[len(self.ip) : end], data[end:]
        addresses = self.ip[8 if data[0] >> 4 == 6 else 12 :]
        source_port, target_port, size, self.check = struct.unpack_from("!4H", udp)
        self.source = ip_address(addresses[: len(addresses) // 2]), source_port
        self.target = ip_address(addresses[len(addresses) // 2 :]), target_port
        assert size == len(udp)
        pseudo = addresses + struct.pack("!HH", 17, size)
        self.is_finished = ones_complement_sum(pseudo + udp) == 0xFFFF
        self.is_unfinished = self.check == ones_complement_sum(pseudo)
        self.frame = Frame.decode(udp[8:])


class ProgramRunner:
    """The real programs and maps, attached to nothing."""

    def __init__(self, **capacity):
        capacity = Capacity(**capacity)
        programs = Programs(PORT, SERVED_MARK, capacity.fanout, cache=Cache(trusted))
        programs.configure(xdp_forwards=True)
        self.programs, self.segments = programs, Segments(programs, capacity.slots)
        self.sessions, self._writer = Sessions(), SessionWriter(programs, self.segments)
        self.router = Router()
        self.router.attach(self.segments.table, programs.fence, programs.session_counters)
        self.sublist = SublistProbe(self.router)

    def subscribe(self, subject, client=0, sid=None, queue=b"", **fields):
        """With no sid, it is for userspace to serve."""
        return self.sublist.subscribe(subject, queue, client=client, sid=sid, **fields)

    def commit(self, find_hop=lambda _: HOP):
        self._writer.write(self.sessions.take_changes(find_hop))
        self.segments.fill(self.router.insert_missing)

    def run(self, program, data, gso_size=0):
        """The verdict, the packet, and the fallbacks that were counted."""
        before = self.programs.counters()["fallbacks"]
        verdict, result = self.run_uncounted(program, data, gso_size)
        after = self.programs.counters()["fallbacks"]
        return verdict, result, [reason for reason in after if after[reason] != before[reason]]

    def run_uncounted(self, program, data, gso_size=0):
        source, result = ctypes.create_string_buffer(data), ctypes.create_string_buffer(4096)
        # `struct __sk_buff`, as far as its `gso_size`.
        skb = ctypes.create_string_buffer(bytes(176) + struct.pack("I", gso_size), 180)
        context = (ctypes.addressof(skb), 180) if gso_size else (0, 0)
        # libbpf's `struct bpf_test_run_opts`, which has 80 bytes.
        fields = 80, ctypes.addressof(source), ctypes.addressof(result), len(data), 4096
        options = ctypes.create_string_buffer(struct.pack("NPPIIP8xI", *fields, *context), 80)
        assert libbpf().bpf_prog_test_run_opts(getattr(self.programs, program), options) == 0
        size, verdict = struct.unpack_from("I24xi", options, 28)
        return VERDICTS[program][verdict], result.raw[:size]
