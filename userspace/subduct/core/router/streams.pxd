# The memory that the core shares with the programs of cut-through. bpf/stream.h explains it.

from libc.stdint cimport uint32_t, uint64_t, uint8_t


cdef extern from "stream.h" nogil:
    enum:
        EARLY_RING_BYTES
        MAX_AHEAD_BYTES
        MAX_SID_BYTES
        MAX_STREAMS
        MAX_STREAM_WORKERS

    enum Gate "gate":
        GATE_BUSY
        GATE_STRICT
        GATE_CLOSING
        GATE_OPEN
        GATE_HELD

    enum:
        LAST_SERVED
        READING_LAZILY

    struct Stream "stream":
        uint64_t input_gate
        uint64_t output_gate
        uint64_t reading
        uint64_t served_bytes
        uint64_t messages_in
        uint64_t bytes_in
        uint32_t next_received_seq
        uint32_t max_line
        uint32_t max_payload
        uint64_t early_bytes
        uint32_t next_sent_seq
        uint32_t early_end_seq
        uint32_t overhang
        uint64_t copied_bytes
        uint8_t is_released
        uint8_t echo
        uint8_t headers
        uint32_t client
        uint32_t first_received_seq
        uint32_t first_sent_seq
        uint8_t is_watched
        uint8_t has_no_delay
        uint32_t stack_sent_seq
        uint32_t acked_seq

    struct EarlyRing "early_ring":
        char bytes[1]

    struct StreamWorker "stream_worker":
        uint64_t is_serving
        uint64_t is_overloaded
        uint64_t handoffs

    bint is_ahead_of(const Stream* stream, uint32_t seq)


cdef struct Streams:  # All NULL until cut-through is first switched on.
    Stream* slots
    EarlyRing* rings
    StreamWorker* workers
