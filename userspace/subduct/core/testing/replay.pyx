"""Engines with no sockets, which show the core alone: parsing, routing and buffering."""

from libc.errno cimport EAGAIN
from libc.stdint cimport int64_t, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.uio cimport iovec

from subduct.core.base.intrinsics cimport allocate
from subduct.core.base.output cimport Output
from subduct.core.base.span cimport SLACK, Span, bytes_of, span, span_of
from subduct.core.broker.datagram cimport datagram_received
from subduct.core.control.worker cimport Worker, run_commands
from subduct.core.io.transport cimport (
    MAX_IOVECS, has_ended, wants_input, wire_ended, wire_iovecs, wire_output, wire_received,
    wire_sent
)
from subduct.core.io.turn cimport end_turn
from subduct.core.protocol.frame cimport FRAME_MAX_BYTES
from subduct.core.shard.connection cimport find_connection, free_connection, mark_dirty
from subduct.core.shard.state cimport Connection, Engine, OutgoingFrame, Shard


cdef void await_nothing(Shard* shard) noexcept nogil:
    pass


cdef void drop_frames(Shard* shard, bint at_once) noexcept nogil:
    shard.outgoing.count = 0


cdef void drop_wire_output(Shard* shard, Connection* connection) noexcept nogil:
    cdef const Output* wire = wire_output(shard, connection)
    while wire:
        (<uint64_t*>shard.engine.state)[0] += wire.queued
        wire_sent(shard, connection, wire.queued)
        wire = wire_output(shard, connection)
    if has_ended(connection):
        free_connection(shard, connection)


cdef class ReplayWorker(Worker):
    cdef uint64_t dropped_bytes

    def __cinit__(self, *_):
        self.shard.engine = Engine(
            &self.dropped_bytes, False, 0, drop_frames, drop_wire_output, await_nothing
        )

    def run(self):
        run_commands(self.shard)
        end_turn(self.shard)

    def replay(self, uint32_t client, bytes data, uint64_t times=1):
        cdef bytes padded = data + bytes(SLACK)
        cdef Span text = span(padded, len(data))
        cdef Connection* connection
        self.dropped_bytes = 0
        with nogil:
            for _ in range(times):
                connection = find_connection(self.shard, client)
                if not connection:
                    raise LookupError(f"client {client} is not connected")
                wire_received(self.shard, connection, text)
                end_turn(self.shard)
        return self.dropped_bytes


cdef char* copy_alone(const char* at, size_t size) noexcept:
    """Copies into memory of just that size, so that AddressSanitizer sees any access beyond it."""
    return <char*>memcpy(allocate(size), at, size)


cdef void keep_frames(Shard* shard, bint at_once) noexcept nogil:
    with gil:
        (<SteppedWorker>shard.engine.state).keep_frames()


cdef void keep_wire_output(Shard* shard, Connection* connection) noexcept nogil:
    with gil:
        (<SteppedWorker>shard.engine.state).flush(connection)
    if has_ended(connection):
        free_connection(shard, connection)


cdef class SteppedWorker(Worker):
    cdef readonly list sent, frames
    cdef list blocked
    cdef dict room

    def __cinit__(self, *_):
        self.sent, self.frames, self.blocked = [], [], []
        self.shard.engine = Engine(
            <void*>self, True, 0, keep_frames, keep_wire_output, await_nothing
        )
        self.shard.now_ms = 1
        self.shard.mail.is_stopping = True  # Its peers share its thread, and must never wait.

    @property
    def random_state(self):
        return self.shard.picker.random

    @random_state.setter
    def random_state(self, seed):
        self.shard.picker.random = seed

    @property
    def output_bytes(self):
        return <int64_t>self.shard.blocks.bytes_in_use

    def is_reading(self, uint32_t client):
        cdef Connection* connection = find_connection(self.shard, client)
        return connection != NULL and wants_input(connection)

    def limit_route(self, uint32_t client, max_line, max_payload):
        cdef Connection* route = find_connection(self.shard, client)
        if route:
            route.grammar.max_line, route.grammar.max_payload = max_line, max_payload

    def receive(self, uint32_t client, bytes data, bytes beyond, bytes cuts):
        cdef Connection* connection = find_connection(self.shard, client)
        cdef bytes padded = data + beyond[:SLACK].ljust(SLACK)
        cdef size_t size, at = 0, reads = 0, end = len(data), cut_count = len(cuts)
        cdef char* copy
        while connection and not connection.input.hung_up and at < end:
            size = end - at
            if cut_count:
                size = min(size, (<uint8_t>cuts[reads % cut_count] + 1U) * (1 + reads // 128))
            copy = copy_alone(<char*>padded + at, size + SLACK)
            wire_received(self.shard, connection, span(copy, size))
            free(copy)
            at, reads = at + size, reads + 1

    def receive_frame(self, bytes source, bytes frame):
        cdef size_t size = min(len(frame), FRAME_MAX_BYTES)
        cdef char* copy = copy_alone(frame, size)
        datagram_received(
            self.shard, span_of(source), span(copy, size), len(frame) > FRAME_MAX_BYTES
        )
        free(copy)

    def hang_up(self, uint32_t client):
        cdef Connection* connection = find_connection(self.shard, client)
        if connection:
            wire_ended(self.shard, connection)

    def turn(self, uint64_t elapsed_ms, dict room):
        cdef Connection* connection
        self.shard.now_ms += elapsed_ms
        while self.blocked:
            connection = find_connection(self.shard, self.blocked.pop())
            if connection:
                mark_dirty(self.shard, connection)
        run_commands(self.shard)
        self.room = {client: <size_t>size for client, size in room.items()}
        end_turn(self.shard)

    cdef void flush(self, Connection* connection):
        cdef iovec[MAX_IOVECS] iovecs
        cdef size_t index, size, total, room = self.room.get(connection.client, <size_t>-1)
        cdef const Output* wire = wire_output(self.shard, connection)
        while wire and room:
            total = 0
            for index in range(wire_iovecs(self.shard, wire, iovecs)):
                size = min(iovecs[index].iov_len, room - total)
                text = bytes_of(span(<char*>iovecs[index].iov_base, size))
                self.sent.append((connection.client, text))
                total += size
            room -= total
            wire_sent(self.shard, connection, total)
            wire = wire_output(self.shard, connection)
        if wire:
            self.blocked.append(connection.client)
            wire_sent(self.shard, connection, -EAGAIN)

    cdef void keep_frames(self) noexcept:
        cdef OutgoingFrame* frame
        for index in range(self.shard.outgoing.count):
            frame = &self.shard.outgoing.frames[index]
            address = bytes_of(span(<char*>&frame.path.address, frame.path.address_size))
            self.frames.append((address, frame.data[:frame.iov.iov_len]))
        self.shard.outgoing.count = 0
