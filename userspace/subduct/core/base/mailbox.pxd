# A queue of bytes from any thread to one reader, which takes all that has gathered in one go.

from libc.errno cimport errno
from libc.stdint cimport uint64_t

from subduct.core.base.buffer cimport Buffer, buffer_append, buffer_take
from subduct.core.base.intrinsics cimport atomic_get64, atomic_set64, die
from subduct.core.base.linux cimport (
    EFD_CLOEXEC, EFD_NONBLOCK, eventfd, eventfd_write, pthread_mutex_init, pthread_mutex_lock,
    pthread_mutex_t, pthread_mutex_unlock
)
from subduct.core.base.span cimport Span, span


cdef struct Mailbox:
    pthread_mutex_t lock
    Buffer mail
    uint64_t waiting  # the size of the mail, for a look without the lock
    int event_fd
    bint is_signalled  # since the mail was last taken


cdef inline int new_eventfd() noexcept nogil:
    cdef int event_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)
    if event_fd < 0:
        die(b"create an eventfd", errno)
    return event_fd


cdef inline void mailbox_init(Mailbox* box, int event_fd) noexcept nogil:
    pthread_mutex_init(&box.lock, NULL)
    box.event_fd = event_fd


cdef inline size_t mailbox_waiting(Mailbox* box) noexcept nogil:
    return atomic_get64(&box.waiting)


cdef inline bint mailbox_add(Mailbox* box, Span head, Span body, bint signals) noexcept nogil:
    """Returns whether it signalled the eventfd, which is a syscall."""
    pthread_mutex_lock(&box.lock)
    if head.size:
        buffer_append(&box.mail, head)
        buffer_append(&box.mail, body)
        atomic_set64(&box.waiting, box.mail.size)
    signals = signals and box.mail.size != 0 and not box.is_signalled
    box.is_signalled |= signals
    pthread_mutex_unlock(&box.lock)
    if signals:
        eventfd_write(box.event_fd, 1)
    return signals


cdef inline bint mailbox_post(Mailbox* box, Span head, Span body) noexcept nogil:
    return mailbox_add(box, head, body, True)


cdef inline void mailbox_signal(Mailbox* box) noexcept nogil:
    """For mail that was added with no signal, lest its reader wake for each piece."""
    mailbox_add(box, span(NULL, 0), span(NULL, 0), True)


cdef inline Buffer mailbox_take(Mailbox* box) noexcept nogil:
    """The caller frees the result."""
    pthread_mutex_lock(&box.lock)
    cdef Buffer mail = buffer_take(&box.mail)
    atomic_set64(&box.waiting, 0)
    box.is_signalled = False
    pthread_mutex_unlock(&box.lock)
    return mail
