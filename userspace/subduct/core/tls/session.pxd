# One TLS session. It reads records from a span, and writes them to a queue.

from subduct.core.base.block cimport BlockPool
from subduct.core.base.buffer cimport Buffer
from subduct.core.base.output cimport Output
from subduct.core.base.span cimport Span
from subduct.core.tls.openssl cimport SSL

cdef enum:
    RECORD_BYTES = 16 << 10  # of plain text, at most


cdef struct Tls:
    SSL* ssl
    Span input  # the records that are still to be read. One that is cut short is kept in `ssl`
    Output* output  # where records go, once a worker has the session
    BlockPool* pool
    Buffer early_output  # where they go until then
    bint has_ended  # The peer has said that it is done, or has broken the protocol.
    bint is_broken


cdef class TlsSession:
    cdef Tls* tls
    cdef object context  # OpenSSL calls back into it during the handshake.
    cdef readonly bint is_established

    cdef Tls* held(self) except NULL
    cdef Tls* release(self) except NULL


cdef size_t tls_read(Tls* tls, char* into, size_t room) noexcept nogil
cdef void tls_write(Tls* tls, Span plain) noexcept nogil
cdef void tls_close(Tls* tls) noexcept nogil
cdef void tls_free(Tls* tls) noexcept nogil
