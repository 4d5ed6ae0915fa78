"""Gives TCP connections their slots in the map of streams, which bpf/stream.h describes.

A connection keeps its slot for as long as it lasts. After that the programs go on adjusting its
segments, until its socket has sent all that the client had early, or has gone.
"""

import collections
import ctypes
import socket
import struct
import time
from typing import Any, NamedTuple

from subduct_kernel.cut_through.programs import CutThroughPrograms
from subduct_kernel.errors import KernelError
from subduct_kernel.loader.libbpf import run_program
from subduct_kernel.table.sessions import Peer

GATE_HELD, MAX_AHEAD_BYTES = 5, 1 << 16  # as in bpf/stream.h
TCP_TIMESTAMP, TCPI_OPT_TIMESTAMPS = 24, 1
TCP_INFO = struct.Struct("=5xBB113xQQ92xII")
LOCATE_TRIES = 8
SWEEP_INTERVAL_S = 0.25


class _TcpInfo(NamedTuple):
    options: int
    window_shifts: int  # the peer's in the lower half
    bytes_acked: int
    bytes_received: int
    peer_window: int
    window: int

    @classmethod
    def of(cls, connection: socket.socket) -> "_TcpInfo":
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
        return cls(*TCP_INFO.unpack(info))


class _Flow(NamedTuple):
    key: bytes  # a `struct flow`
    scope: int


class Streams:
    def __init__(self, programs: CutThroughPrograms) -> None:
        self.programs, self._maps = programs, programs.maps
        streams, _, workers = programs.memory
        self._streams, self._workers = (
            (programs.value_type(name) * self._maps[name].spec.max_entries).from_buffer(memory)
            for name, memory in (("streams", streams), ("stream_workers", workers))
        )
        self._limit = min(len(self._streams) - 1, self._maps["flows"].spec.max_entries)
        self._free = collections.deque(range(1, self._limit + 1))
        self._slots: dict[int, int] = {}  # by client
        self._flows: dict[int, _Flow] = {}  # by slot, of clients that have gone too
        self._owners: dict[bytes, int] = {}  # the slot that the map has for each key
        self._retired: list[int] = []
        self._sweep_at = 0.0

    @property
    def count(self) -> int:
        return len(self._slots)

    @property
    def timeout_s(self) -> float | None:
        """How long ``sweep`` can wait."""
        return max(0, self._sweep_at - time.monotonic()) if self._retired else None

    def serve(self, is_on: bool) -> None:
        if is_on and not self._workers[0].is_serving:
            for slot in self._flows:
                self._streams[slot].is_seen = False
        for worker in self._workers:
            worker.is_serving = is_on

    def is_ahead(self) -> bool:
        """Whether any client needs the programs still, although they have stopped serving."""
        return any(map(self._is_ahead, self._flows))

    def add(
        self, client: int, connection: socket.socket, peer: Peer, worker: int, sent_bytes: int
    ) -> int | None:
        """Returns the slot, or None if the connection was too busy to be measured, or has gone.

        ``sent_bytes`` were written before the worker had the socket.
        """
        if not self._free:
            raise KernelError(f"cut-through has its limit of {self._limit:,} connections")
        flow = self._flow_of(peer)
        timestamp = connection.getsockopt(socket.IPPROTO_TCP, TCP_TIMESTAMP)
        for _ in range(LOCATE_TRIES):
            # TCP_INFO is read under the socket's lock, and the program's numbers are not. If the
            # counts of bytes are the same on both sides, those numbers belong to them.
            before, found = _TcpInfo.of(connection), self._locate(flow)
            info = _TcpInfo.of(connection)
            if found and before[:4] == info[:4]:
                break
        else:
            return None
        slot = self._free[0]
        self._streams[slot] = type(self._streams[slot])(
            client=client,
            worker=worker,
            first_received_seq=found.received_seq - info.bytes_received,
            first_sent_seq=found.acked_seq - info.bytes_acked + sent_bytes,
            window_shift=info.window_shifts >> 4,
            peer_window_shift=info.window_shifts & 15,
            has_timestamps=info.options & TCPI_OPT_TIMESTAMPS,
            timestamp_offset=timestamp - found.now_ms,
            stack_sent_seq=found.sent_seq,
            early_end_seq=found.acked_seq,
            acked_seq=found.received_seq,
            # The window was announced some bytes ago, and the stack renews it before half is used.
            window_end_seq=found.received_seq + info.window // 2,
            peer_acked_seq=found.acked_seq,
            peer_window_end_seq=found.acked_seq + info.peer_window,
        )
        self._maps["flows"].write(flow.key, ctypes.c_uint32(slot))
        self._slots[client] = self._owners[flow.key] = self._free.popleft()
        self._flows[slot] = flow
        return slot

    def remove(self, client: int) -> None:
        if slot := self._slots.pop(client, None):
            self._retired.append(slot)

    def sweep(self) -> None:
        """Now and then, frees the slots that neither a worker nor a socket needs any more."""
        if self.timeout_s != 0:
            return
        self._sweep_at = time.monotonic() + SWEEP_INTERVAL_S
        retired, self._retired = self._retired, []
        for slot in retired:
            if not self._streams[slot].is_released or self._is_ahead(slot):
                self._retired.append(slot)
                continue
            key = self._flows.pop(slot).key
            if self._owners.get(key) == slot:
                del self._owners[key]
                self._maps["flows"].delete(key)
            self._free.append(slot)

    def _is_ahead(self, slot: int) -> bool:
        stream, flow = self._streams[slot], self._flows[slot]
        if stream.input_gate >= GATE_HELD:
            return True

        def leads(seq: int) -> bool:
            return bool(0 < (stream.early_end_seq - seq) % 2**32 <= MAX_AHEAD_BYTES)

        # The programs may have been detached while the socket sent on.
        if stream.is_replaced or not leads(stream.stack_sent_seq):
            return False
        found = self._locate(flow)
        return bool(found) and leads(found.sent_seq)

    def _flow_of(self, peer: Peer) -> _Flow:
        key = self.programs.value_type("located_flow")(
            peer_port=socket.htons(peer.port),
            port=socket.htons(self.programs.port),
            is_ipv6=peer.address.version == 6,
        )
        addresses = peer.local_address.packed + peer.address.packed
        ctypes.memmove(key.addresses, addresses, len(addresses))
        return _Flow(bytes(key), peer.scope)

    def _locate(self, flow: _Flow) -> Any:
        """A ``struct socket_state``, or None if the stack has no such connection."""
        self._maps["located_flow"].write(0, ctypes.create_string_buffer(flow.key))
        if not run_program(self.programs.locate, flow.scope):
            return None
        return self._maps["located_socket"].read(0, self.programs.value_type("located_socket")())
