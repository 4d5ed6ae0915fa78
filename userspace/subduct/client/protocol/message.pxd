cimport cython


@cython.final
@cython.no_gc
cdef class Message:
    cdef public object subject, data, reply, headers, status
    cdef object sender
    cdef readonly size_t size  # with its subjects and headers
