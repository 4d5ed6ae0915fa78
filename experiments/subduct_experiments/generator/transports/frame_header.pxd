"""The datagram frame, from its one definition."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "frame.h" nogil:
    enum:
        FRAME_MAGIC
        FRAME_VERSION
        FRAME_MAX_BYTES
        FRAME_PUB
        FRAME_MSG

    struct frame_header:
        uint16_t magic
        uint8_t version
        uint8_t kind
        uint8_t count
        uint8_t subject_len
        uint8_t reply_len
        uint64_t sequence
        uint16_t checksum_adjustment
        uint8_t share_step
        uint8_t share_start
        uint32_t secret_low
        uint64_t sid
