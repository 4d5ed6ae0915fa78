# Makes one subject from another. core/transforms.py compiles the steps.

from libc.stdint cimport uint32_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.span cimport Span


cdef void transform_subject(Span steps, Span subject, uint32_t random, Buffer* into) noexcept nogil
cdef bint intersect(Span pattern, Span other, Buffer* into) noexcept nogil
