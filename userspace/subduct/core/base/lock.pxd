# A lock for many readers and few writers. A reader writes only to a flag of its own, so workers
# that read never slow one another. A writer waits until every flag is down.

from libc.stdint cimport uint32_t

from subduct.core.base.intrinsics cimport atomic_get, atomic_set, atomic_swap
from subduct.core.base.linux cimport (
    pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock, sched_yield
)


cdef struct Reader:
    Reader* next
    uint32_t is_reading


cdef struct Lock:
    pthread_mutex_t mutex  # Writers hold it. Alone, it protects data that readers never look at.
    Reader* readers
    uint32_t is_writing


cdef inline void begin_writing(Lock* lock) noexcept nogil:
    pthread_mutex_lock(&lock.mutex)
    atomic_swap(&lock.is_writing, True)
    cdef Reader* reader = lock.readers
    while reader:
        while atomic_get(&reader.is_reading):
            sched_yield()
        reader = reader.next


cdef inline void end_writing(Lock* lock) noexcept nogil:
    atomic_set(&lock.is_writing, False)
    pthread_mutex_unlock(&lock.mutex)


cdef inline void begin_reading(Lock* lock, Reader* reader) noexcept nogil:
    atomic_swap(&reader.is_reading, True)
    if atomic_get(&lock.is_writing):
        atomic_set(&reader.is_reading, False)
        pthread_mutex_lock(&lock.mutex)
        atomic_set(&reader.is_reading, True)
        pthread_mutex_unlock(&lock.mutex)


cdef inline void end_reading(Reader* reader) noexcept nogil:
    atomic_set(&reader.is_reading, False)


cdef inline void add_reader(Lock* lock, Reader* reader) noexcept nogil:
    pthread_mutex_lock(&lock.mutex)
    reader.next = lock.readers
    lock.readers = reader
    pthread_mutex_unlock(&lock.mutex)


cdef inline void remove_reader(Lock* lock, Reader* reader) noexcept nogil:
    pthread_mutex_lock(&lock.mutex)
    cdef Reader** place = &lock.readers
    while place[0] != reader:
        place = &place[0].next
    place[0] = reader.next
    pthread_mutex_unlock(&lock.mutex)
