# The C that the core stands on.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from posix.uio cimport iovec


cdef extern from "intrinsics.h" nogil:
    uint32_t atomic_get(const uint32_t* at)
    uint64_t atomic_get64 "atomic_get"(const uint64_t* at)
    void atomic_set(uint32_t* at, uint32_t value)
    void atomic_set64 "atomic_set"(uint64_t* at, uint64_t value)
    void* atomic_get_pointer "atomic_get"(void** at)
    void atomic_set_pointer "atomic_set"(void** at, void* value)
    uint32_t atomic_swap(uint32_t* at, uint32_t value)
    bint atomic_replace(void** at, void* old, void* new)
    bint atomic_replace64 "atomic_replace"(uint64_t* at, uint64_t old, uint64_t new)
    uint64_t atomic_or64 "atomic_or"(uint64_t* at, uint64_t bits)
    uint32_t atomic_add(uint32_t* at, int amount)
    uint64_t atomic_add64 "atomic_add"(uint64_t* at, ssize_t amount)
    uint64_t multiply_and_fold(uint64_t a, uint64_t b)
    int trailing_zeros "__builtin_ctzll"(uint64_t word)
    bint unlikely(bint condition)
    void die(const char* doing, int error)
    void* or_die(void* memory)
    void* allocate(size_t size)
    void* reallocate(void* memory, size_t size)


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
    struct sockaddr_in6:
        pass


cdef extern from "<sys/socket.h>" nogil:
    enum:
        MSG_DONTWAIT
        MSG_NOSIGNAL
        MSG_TRUNC
        SHUT_WR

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
    int shutdown(int fd, int how)
    int recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, void* timeout)
    int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags)


cdef extern from "frame.h" nogil:
    enum:
        FRAME_MAGIC
        FRAME_VERSION
        FRAME_MAX_BYTES
        FRAME_MAX_PAYLOADS
        FRAME_MAX_SUBJECT
        FRAME_PUB
        FRAME_MSG
        FRAME_HELLO
        FRAME_PROOF
        FRAME_READY
        FRAME_PING
        FRAME_PONG

    struct frame_header:
        uint16_t magic
        uint8_t version
        uint8_t kind
        uint8_t count
        uint8_t subject_len
        uint8_t reply_len
        uint8_t flags
        uint64_t sequence
        uint32_t publisher
        uint32_t secret_low
        uint64_t secret_high
        uint64_t sid


cdef extern from "fence.h" nogil:
    enum:
        ZONES
        TRAFFIC_COUNTERS
    const uint32_t ZONE_START

    struct fence:
        uint32_t changed[1]
        uint32_t installed[1]

    struct traffic_counter:
        uint64_t messages
        uint64_t bytes

    uint32_t zone_step(uint32_t hash, uint8_t byte)
    uint32_t zone_of(uint32_t hash)
    uint32_t session_zone(uint32_t publisher)
