# liburing's C API, from the header that python-liburing ships. Its own wrappers take the GIL.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t

from subduct.core.base.linux cimport msghdr

cdef enum:  # These are newer than the header.
    RECVSEND_BUNDLE = 1 << 4  # Linux 6.10
    FEAT_RECVSEND_BUNDLE = 1 << 14
    ENTER_NO_IOWAIT = 1 << 7  # Linux 6.15
    FEAT_NO_IOWAIT = 1 << 17


cdef extern from "liburing.h" nogil:
    enum:
        IORING_SETUP_R_DISABLED
        IORING_SETUP_SUBMIT_ALL
        IORING_SETUP_TASKRUN_FLAG
        IORING_SETUP_SINGLE_ISSUER
        IORING_SETUP_DEFER_TASKRUN
        IORING_SETUP_SQPOLL
        IORING_ENTER_GETEVENTS
        IORING_ENTER_SQ_WAKEUP
        IORING_SQ_NEED_WAKEUP
        IORING_SQ_CQ_OVERFLOW
        IORING_SQ_TASKRUN
        IORING_TIMEOUT_ABS
        IOSQE_FIXED_FILE
        IOSQE_BUFFER_SELECT
        IOSQE_CQE_SKIP_SUCCESS
        IORING_CQE_F_BUFFER
        IORING_CQE_F_MORE
        IORING_CQE_F_NOTIF
        IORING_CQE_BUFFER_SHIFT

    struct Ring "io_uring":
        unsigned features
        int fd "ring_fd"
        uint32_t* kernel_flags "sq.kflags"
        uint32_t* kernel_tail "sq.ktail"
        uint32_t head "sq.sqe_head"
        uint32_t tail "sq.sqe_tail"

    struct Timespec "__kernel_timespec":
        int64_t tv_sec
        int64_t tv_nsec

    struct Submission "io_uring_sqe":
        uint8_t flags
        uint16_t ioprio
        uint16_t buf_group
        uint64_t user_data

    struct Completion "io_uring_cqe":
        uint64_t user_data
        int32_t res
        uint32_t flags

    struct io_uring_buf_ring:
        pass

    struct io_uring_recvmsg_out:
        uint32_t namelen
        uint32_t flags

    int io_uring_enable_rings(Ring* ring)
    int io_uring_register_files_sparse(Ring* ring, unsigned count)
    int io_uring_register_files_update(Ring* ring, unsigned slot, const int* fds, unsigned count)
    int io_uring_enter(unsigned fd, unsigned entries, unsigned awaited, unsigned flags, void* mask)
    unsigned io_uring_sq_ready(Ring* ring)
    unsigned io_uring_cq_ready(Ring* ring)
    Submission* io_uring_get_sqe(Ring* ring)
    int io_uring_peek_cqe(Ring* ring, Completion** completion)
    void io_uring_cq_advance(Ring* ring, unsigned count)

    io_uring_buf_ring* io_uring_setup_buf_ring(
        Ring* ring, unsigned count, int group, unsigned flags, int* error
    )
    int io_uring_free_buf_ring(Ring* ring, io_uring_buf_ring* buffers, unsigned count, int group)
    void io_uring_buf_ring_add(
        io_uring_buf_ring* buffers, void* at, unsigned size, uint16_t id, int mask, int offset
    )
    void io_uring_buf_ring_advance(io_uring_buf_ring* buffers, int count)

    void io_uring_prep_nop(Submission* entry)
    void io_uring_prep_poll_add(Submission* entry, int fd, unsigned events)
    void io_uring_prep_poll_multishot(Submission* entry, int fd, unsigned events)
    void io_uring_prep_timeout(Submission* entry, Timespec* time, unsigned count, unsigned flags)
    void io_uring_prep_recv(Submission* entry, int fd, void* at, size_t size, int flags)
    void io_uring_prep_recv_multishot(Submission* entry, int fd, void* at, size_t size, int flags)
    void io_uring_prep_recvmsg_multishot(Submission* entry, int fd, msghdr* shape, unsigned flags)
    void io_uring_prep_send(Submission* entry, int fd, const void* at, size_t size, int flags)
    void io_uring_prep_sendmsg(Submission* entry, int fd, const msghdr* message, unsigned flags)
    void io_uring_prep_sendmsg_zc(Submission* entry, int fd, const msghdr* message, unsigned flags)
    void io_uring_prep_cancel64(Submission* entry, uint64_t user_data, int flags)


cdef extern from "<poll.h>":
    enum:
        POLLIN
        POLLRDHUP


cdef extern from "<errno.h>":
    enum:
        ECANCELED
