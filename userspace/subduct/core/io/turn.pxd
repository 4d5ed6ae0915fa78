# A worker's turn. Its engine waits, calls `begin_turn`, passes on all that has come, and calls
# `end_turn`. Nothing waits for more, so a lone message leaves with the very next system call.

from subduct.core.base.linux cimport monotonic_ns
from subduct.core.broker.cut_through cimport open_gates
from subduct.core.broker.handoff cimport post_handoffs
from subduct.core.broker.timers cimport run_timers
from subduct.core.shard.connection cimport pop_dirty
from subduct.core.shard.state cimport Connection, Shard


cdef inline void begin_turn(Shard* shard) noexcept nogil:
    shard.now_ms = monotonic_ns() // 1_000_000


cdef inline void end_turn(Shard* shard) noexcept nogil:
    cdef Connection* connection
    run_timers(shard)
    post_handoffs(shard)
    shard.engine.send_frames(shard, False)
    while shard.connections.first_dirty:
        connection = pop_dirty(shard)
        if connection.cut_through:
            open_gates(shard, connection)
        shard.engine.update_socket(shard, connection)


cdef inline bint is_finished(Shard* shard) noexcept nogil:
    return shard.mail.is_stopping and not shard.connections.by_client.count
