# The parts of libc that Cython does not declare.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.uio cimport iovec


cdef extern from "<malloc.h>" nogil:
    int malloc_trim(size_t pad)


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int sched_yield()


cdef extern from "<sys/eventfd.h>" nogil:
    enum:
        EFD_CLOEXEC
        EFD_NONBLOCK

    int eventfd(unsigned start, int flags)
    int eventfd_read(int fd, uint64_t* value)
    int eventfd_write(int fd, uint64_t value)


cdef extern from "<sys/ioctl.h>" nogil:
    enum:
        TIOCOUTQ

    int ioctl(int fd, unsigned long request, int* answer)


cdef extern from "<netinet/in.h>" nogil:
    struct sockaddr_in:
        pass

    struct sockaddr_in6:
        pass


cdef extern from "<sys/socket.h>" nogil:
    enum:
        MSG_DONTWAIT
        MSG_NOSIGNAL
        MSG_TRUNC
        MSG_WAITFORONE
        SHUT_WR
        SOL_SOCKET
        SO_LINGER
        SO_RCVLOWAT

    struct linger:
        int l_onoff
        int l_linger

    struct msghdr:
        void* msg_name
        uint32_t msg_namelen
        iovec* msg_iov
        size_t msg_iovlen
        void* msg_control
        size_t msg_controllen
        int msg_flags

    struct mmsghdr:
        msghdr msg_hdr
        unsigned msg_len

    ssize_t recv(int fd, void* data, size_t size, int flags)
    ssize_t send(int fd, const void* data, size_t size, int flags)
    ssize_t sendmsg(int fd, const msghdr* message, int flags)
    int setsockopt(int fd, int level, int name, const void* value, uint32_t size)
    int shutdown(int fd, int how)
    int recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, void* timeout)
    int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags)


cdef inline int64_t monotonic_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1_000_000_000 + now.tv_nsec
