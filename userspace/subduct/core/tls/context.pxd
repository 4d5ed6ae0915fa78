from subduct.core.tls.openssl cimport SSL_CTX


cdef class TlsContext:
    cdef SSL_CTX* context
    cdef tuple alternatives


cdef str take_reason()
