"""Takes a connection's gates from the BPF programs, and the bytes that those have sent early."""

from libc.errno cimport EBUSY
from libc.stdint cimport uint64_t

from subduct.core.base.intrinsics cimport atomic_cas64, atomic_get64, atomic_set64, die
from subduct.core.base.linux cimport (
    MSG_DONTWAIT, MSG_TRUNC, SO_LINGER, SOL_SOCKET, linger, recv, sched_yield, setsockopt
)
from subduct.core.base.output cimport output_copy
from subduct.core.base.span cimport span
from subduct.core.router.streams cimport (
    EARLY_RING_BYTES, GATE_CLOSING, GATE_HELD, Stream, is_ahead_of
)
from subduct.core.shard.state cimport CutThrough

cdef enum:
    MAX_YIELDS = 100_000_000  # A program holds a gate for microseconds, unless a user's is faulty.


cdef void set_gate(uint64_t* gate, Gate* known, Gate closed) noexcept nogil:
    """Waits for any program that holds it. A gate that is closing stays so."""
    cdef uint64_t state
    if known[0] == GATE_CLOSING:
        return
    known[0] = closed
    for _ in range(MAX_YIELDS):
        state = atomic_get64(gate)
        if state < <uint64_t>GATE_HELD and atomic_cas64(gate, state, closed):
            return
        sched_yield()
    die(b"take a connection back from the cut-through programs", EBUSY)


cdef void set_input_gate(Connection* connection, Gate closed) noexcept nogil:
    cdef CutThrough* state = connection.cut_through
    set_gate(&state.stream.input_gate, &state.input_gate, closed)


cdef void set_output_gate(Shard* shard, Connection* connection, Gate closed) noexcept nogil:
    cdef CutThrough* state = connection.cut_through
    set_gate(&state.stream.output_gate, &state.output_gate, closed)
    copy_early_bytes(shard, connection)


cdef bint copy_early_bytes(Shard* shard, Connection* connection) noexcept nogil:
    """Appends them to the output, whether or not the gate is open. Returns if there were any."""
    cdef Stream* stream = connection.cut_through.stream
    cdef const char* ring = connection.cut_through.ring.bytes
    cdef uint64_t end = atomic_get64(&stream.early_bytes)
    cdef size_t start = stream.copied_bytes % EARLY_RING_BYTES, size = end - stream.copied_bytes
    cdef size_t first = size
    if not size:
        return False
    if start + size >= EARLY_RING_BYTES:
        first = EARLY_RING_BYTES - start + stream.overhang
    output_copy(&connection.output, &shard.blocks, span(ring + start, first))
    output_copy(&connection.output, &shard.blocks, span(ring + stream.overhang, size - first))
    atomic_set64(&stream.copied_bytes, end)
    connection.life.active_ms = shard.now_ms
    return True


cdef void reset_on_close(Connection* connection, bint resets) noexcept nogil:
    """A socket that closes behind its client must end at once, or it would ignore the client."""
    cdef linger option = linger(resets, 0)
    setsockopt(connection.fd, SOL_SOCKET, SO_LINGER, &option, sizeof(option))


cdef void release_stream(Shard* shard, Connection* connection) noexcept nogil:
    """Comes just before the socket is closed, which unread input would turn into a reset."""
    cdef CutThrough* state = connection.cut_through
    cdef size_t unread = state.stream.served_bytes - state.skipped_bytes
    if unread:
        recv(connection.fd, NULL, unread, MSG_TRUNC | MSG_DONTWAIT)
    # A socket that is behind its client cannot catch up once the programs have gone.
    cdef bint is_stranded = (
        not shard.router.offload.streams.workers[shard.peers.own_index].is_serving
        and is_ahead_of(state.stream, state.stream.stack_sent_seq)
    )
    reset_on_close(connection, is_stranded or owes_early_bytes(connection))
    state.stream.is_released = True
