# Deliveries to the clients of other workers. They gather in one handoff for each worker, which is
# posted to that worker's mailbox at the end of the turn, or sooner if it grows large.
#
# A batch is copied once for all its receivers, and one reference to a match keeps all of those
# alive, so a receiver costs no atomic operation.

from libc.stdint cimport uint32_t

from subduct.core.base.mailbox cimport mailbox_waiting
from subduct.core.base.span cimport Span
from subduct.core.protocol.message cimport Batch
from subduct.core.shard.state cimport Shard
from subduct.core.sublist.match cimport Match


cdef enum RecordKind:
    HOLD  # a match, which the reader releases
    BATCH  # followed by a Batch, its messages, and their bytes unless a block holds them
    RECEIVER  # a subscription, which gets the last batch
    MEMBER  # a queue member, which gets one message of the last batch
    REMOTE  # a subscription on another node, likewise; those on one node come together
    LAST_REMOTE
    FRAME  # a subscription, which gets the reliable frame that is the last batch's one payload
    ACK  # followed by the frame
    END  # a count of handoffs that keeps cut-through behind them, and which the reader lowers


cdef struct Record:
    RecordKind kind
    uint32_t index  # of the one message; a FRAME's total weight; an ACK's size
    void* item


cdef void hand_off(Shard* shard, Match* match, const Batch* batch, Record receiver) noexcept nogil
cdef void hand_off_ack(Shard* shard, Span frame, size_t worker) noexcept nogil
cdef void post_handoffs(Shard* shard) noexcept nogil
cdef void deliver_handoffs(Shard* shard) noexcept nogil
cdef void free_empty_handoffs(Shard* shard) noexcept nogil


cdef inline void begin_batch(Shard* shard) noexcept nogil:
    """Call it before the first `hand_off` of each batch."""
    shard.peers.batch_serial += 1


cdef inline void receive_handoffs(Shard* shard) noexcept nogil:
    """Comes before any input is read, which may be an answer to what other workers handed over."""
    if mailbox_waiting(&shard.mail.handoffs):
        deliver_handoffs(shard)
