cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t, uint8_t

from subduct.client.datagram.port cimport Port
from subduct.core.base.span cimport Span
from subduct.core.protocol.frame cimport ack_range, frame_header


@cython.final
@cython.no_gc
cdef class Subject:
    cdef bytes name
    cdef bint is_numbered
    cdef bint after_last_repair  # Its last frame has left the history unsettled.
    cdef bint after_gap  # That frame was given up.
    cdef uint64_t messages, last_number
    cdef int64_t last_ns


@cython.final
@cython.no_gc
cdef class Sent:
    cdef uint64_t number, next_number  # the latter is of its subject's next frame
    cdef bytes data  # which is edited in place, and never shared
    cdef Subject subject
    cdef int64_t first_ns, previous_ns, sent_ns
    cdef uint32_t distance, cost
    cdef uint32_t total, acked  # sums of weights
    cdef uint32_t first_weight
    cdef set more_weights
    cdef uint32_t missing  # while it is retained: the weights that it lacks
    cdef uint32_t attempts, requests
    cdef uint8_t state, flags
    cdef bint has_total, is_sealed, member_took, member_asked
    cdef bint follows_last_repair, forgot_acks


@cython.final
cdef class History:
    cdef Port port
    cdef bint is_reliable
    cdef size_t max_numbered, numbered, max_frames, max_bytes
    cdef dict subjects, frames, laggards, lag_counts, last_repairs
    cdef Subject last_subject
    cdef object awaited, retained, kept_subjects, streamed, warning
    cdef readonly uint64_t next_number, repairs
    cdef readonly size_t in_flight, kept_bytes, window
    cdef size_t threshold, growth, receiver_window, budget
    cdef uint64_t oldest_awaited, recovery_number
    cdef int64_t round_trip_ns, credit_until_ns, receiver_window_ns, refilled_ns
    cdef int64_t laggard_heard_ns, handed_over_ns
    cdef uint32_t last_weight
    cdef set known_weights
    cdef bint has_progress, has_earned

    cdef bint has_room(self) noexcept
    cdef bint publish(self, frame_header* header, size_t size, bint is_response, int64_t) except -1
    cdef Subject subject_for(self, Span name, bint is_response)
    cdef note_streamed(self, Span name)
    cdef bint transmit(self, Sent frame, uint8_t flags, uint32_t only, int64_t now_ns) except -1
    cdef resend(self, Sent frame, uint32_t only, int64_t now_ns)
    cdef take_acks(self, const frame_header* header, size_t size, int64_t now_ns)
    cdef take_ack(self, Sent frame, ack_range ack, uint32_t weight, int64_t now_ns)
    cdef take_total(self, uint64_t number, uint32_t total, bint of_repair, int64_t now_ns)
    cdef end_last_repair(self, uint64_t number, int64_t now_ns)
    cdef answer_gap(self, Sent frame, uint32_t weight, int64_t now_ns)
    cdef review(self, Sent frame, bint of_repair, int64_t now_ns)
    cdef stop_waiting(self, Sent frame, bint of_repair, int64_t now_ns)
    cdef settle(self, Sent frame)
    cdef inline void earn_repairs(self) noexcept
    cdef note_congestion(self, Sent frame)
    cdef retain(self, Sent frame, uint32_t missing)
    cdef find_laggards(self, int64_t now_ns)
    cdef resume(self, uint32_t missing, int64_t now_ns)
    cdef give_up(self, Sent frame, int64_t now_ns)
    cdef keep_subject(self, Subject subject)
    cdef send_last_repair(self, Sent frame, int64_t now_ns)
    cdef pass_on(self, Sent frame, int64_t now_ns)
    cpdef bint hand_over_subject(self, bytes name, int64_t now_ns) except -1
    cdef int64_t timeout_ns(self) noexcept
    cdef repair(self, Sent frame, int64_t now_ns)
    cdef probe(self, uint32_t missing, int64_t now_ns)
    cdef Sent frame_to_probe_with(self, uint32_t missing)
    cdef repair_overdue(self, int64_t now_ns)
    cdef bint after_input(self, int64_t now_ns) except -1
    cdef tick(self, int64_t now_ns)
