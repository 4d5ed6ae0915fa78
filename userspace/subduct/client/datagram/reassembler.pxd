cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from subduct.client.datagram.port cimport Port
from subduct.client.protocol.dispatch cimport DispatchTable
from subduct.client.protocol.pending cimport Target
from subduct.core.base.span cimport Span
from subduct.core.protocol.frame cimport FRAME_MAX_ACK_BYTES, ack_range

cdef enum:
    RECENT_FRAMES = 4096
    RECENT_WORDS = 64


@cython.final
@cython.no_gc
cdef class Publisher:
    cdef uint32_t id
    cdef uint64_t highest
    cdef uint64_t highest_before  # when the table of series was last renewed
    cdef uint64_t forgotten  # A series that ended at or before this frame may have left the table.
    cdef uint64_t delivered[RECENT_WORDS]  # a bit for each of the frames up to `highest`
    cdef bint is_recent
    cdef size_t ack_size
    cdef char ack[FRAME_MAX_ACK_BYTES]


@cython.final
@cython.no_gc
cdef class Series:
    cdef bytes key
    cdef Publisher publisher
    cdef uint32_t sid
    cdef uint64_t last, next_sequence
    cdef uint64_t recent  # for a queue member: bit N is set if it took the frame `last - N`
    cdef dict held  # frames, by number
    cdef list order  # a heap of those numbers
    cdef int64_t waiting_ns, heard_ns
    cdef uint64_t gated, gate_ping  # a frame that must follow the stream, up to that PING's PONG


@cython.final
cdef class Reassembler:
    cdef Port port
    cdef DispatchTable table
    cdef dict series, older_series, holding, publishers
    cdef list unacked
    cdef set withholding
    cdef Series last_series
    cdef size_t max_series, unrepaired_series, max_held_bytes
    cdef readonly size_t held_bytes
    cdef public size_t capacity_frames
    cdef size_t recent_publishers, senders
    cdef int64_t counted_ns, ticked_ns, stream_active_ns
    cdef uint64_t pongs
    cdef bint is_urgent, has_members
    cdef object ping, warning

    cdef take(self, Span frame, int64_t now_ns)
    cdef Publisher publisher_of(self, Span frame)
    cdef Series series_of(self, Span frame, Publisher publisher)
    cdef renew(self)
    cdef take_as_member(self, Target target, Series series, Span frame, int64_t now_ns)
    cdef bint is_next(self, Series series, Span frame) noexcept
    cdef bint is_gated(self, Series series, Span frame) except -1
    cdef hold(self, Target target, Series series, Span frame, int64_t now_ns)
    cdef release(self, Series series, uint64_t until, str cause, int64_t now_ns)
    cdef deliver(self, Target target, Series series, Span frame, str cause, int64_t now_ns)
    cdef report(self, Target target, uint64_t missed, str cause)
    cdef acknowledge(self, Target target, Publisher publisher, Span frame, int kind, int64_t)
    cdef add_ack(self, Publisher publisher, ack_range ack, int64_t now_ns)
    cdef send_ack(self, Publisher publisher)
    cdef after_input(self, int64_t now_ns)
    cdef tick(self, int64_t now_ns)
