# What one worker owns: its shard of the broker. Other threads touch only its mailboxes.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from posix.uio cimport iovec

from subduct.core.block cimport Spares
from subduct.core.buffer cimport Buffer
from subduct.core.mailbox cimport Mailbox
from subduct.core.native cimport FRAME_MAX_BYTES, mmsghdr, sockaddr_in6
from subduct.core.output cimport Output
from subduct.core.parser cimport Grammar, skip_word_fn
from subduct.core.requests cimport Requests
from subduct.core.rights cimport Rights
from subduct.core.subscription cimport MOST_WORKERS, Backlog, Level, Match
from subduct.core.switches cimport Switches
from subduct.core.table cimport Link, Table
from subduct.core.view cimport View

cdef enum:
    SMALL_READ = 4 << 10
    LARGE_READ = 256 << 10
    OUTGOING_FRAMES = 256  # sent with one syscall

cdef extern from "<stdint.h>":
    const uint64_t NEVER "UINT64_MAX"


cdef struct Limits:
    uint32_t max_control_line
    uint32_t max_payload
    size_t max_pending
    size_t max_pending_total
    size_t max_subscriptions
    size_t max_subscription_tokens
    uint64_t write_deadline_ms
    size_t min_pace  # in bytes a millisecond, at which a reader keeps up


cdef struct Options:
    bint verbose
    bint pedantic
    bint echo
    bint headers
    bint no_responders
    bint takes_slow_consumer_error
    bint takes_heartbeats


cdef struct Path:  # The way to a client by datagram.
    sockaddr_in6 address  # or a sockaddr_in
    uint64_t source[5]  # a control message that picks our own address
    uint32_t address_size  # 0 until the address is proven
    uint32_t source_size
    uint32_t max_frame


cdef struct QueuedFrame:  # Its bytes follow.
    QueuedFrame* next
    size_t size


cdef struct FrameQueue:  # One sender's frames that wait for their turn.
    QueuedFrame* first
    QueuedFrame* last
    size_t charged_bytes
    int64_t deficit  # the work that it may still do in this round


cdef struct FairQueue:  # See fair_queue.pxd.
    Buffer senders  # the ids of those with frames in their queues
    size_t next_sender
    size_t charged_bytes  # of all their queues
    int64_t work_left  # in this turn
    uint64_t frames_in  # the counter, at the end of the last turn
    uint64_t frames_handed_off  # that other workers were to send
    uint32_t frames_owed  # atomic: that other workers have handed to this one


cdef struct Session:
    Path path
    FrameQueue queue
    char secret[12]
    uint32_t handshakes_left
    uint32_t counter_slot  # where the kernel counts what it takes from this client; or 0
    bint is_local  # on this host, and so behind no interface
    uint64_t last_frame  # the serial of the latest frame queued for this client


cdef struct Traffic:  # The bytes are those of payloads and headers.
    uint64_t messages_in
    uint64_t bytes_in
    uint64_t messages_out
    uint64_t bytes_out


cdef enum Phase:
    OPEN
    LINGERING  # reads no more, and sends what is left
    ENDED


cdef struct Pressure:  # How a connection keeps up with its output: see pressure.pxd.
    Backlog* backlog
    Level level  # a copy of the backlog's
    uint8_t is_lagging
    uint8_t has_been_full  # since its backlog began
    uint8_t has_been_stalled  # likewise
    uint8_t has_caught_up  # ever, from being FULL
    uint8_t is_overdrawn
    int reader_fd  # the socket from which its client reads, also behind the bridge
    uint32_t socket_bytes  # what that held at the last probe; 0 if a send has come since
    uint64_t sent_bytes
    size_t credited_bytes  # that probes saw leave the socket, and that sends have yet to replace
    uint64_t credit_until_us
    uint64_t grace_until_us
    size_t grace_bytes  # the backlog beyond which publishers wait during its grace; else 0
    uint64_t review_ms
    size_t unpaused_bytes  # of its backlog, that came from frames and changes of interest


cdef struct Connection:
    Link by_client
    Connection* next_dirty
    uint32_t client
    int fd
    Phase phase
    Options options
    Grammar grammar
    Table subscriptions  # by sid
    Session* session  # NULL without the datagram leg
    const Rights* rights
    Requests* requests  # NULL unless its rights let it answer them
    Traffic traffic
    uint64_t active_ms  # when it last had a message or a subscription
    # Input.
    Buffer carry  # the start of an operation that was cut short; while paused, all that came
    size_t awaited  # how long the carry must be to be worth parsing; 0 for a whole line
    uint8_t paused
    uint8_t hung_up
    uint8_t must_log_in
    uint8_t has_pinged
    uint8_t has_spoken  # since it was last due a PING
    uint8_t shows_life  # likewise, in a way that excuses a late PONG
    uint8_t is_stalled
    uint8_t has_traced_stall  # The operation that it stalled at is in the trace already.
    uint32_t pings_out
    uint32_t fan_out  # deliveries for each message of the last read
    Buffer stalled_message  # its subject, then any queues; empty if another operation is stalled
    size_t stalled_subject_size
    uint64_t retry_ms  # when its stall was last looked at
    uint64_t heartbeat_ms  # when the next is due, should it be stalled
    # Output.
    uint8_t dirty
    uint8_t is_watched
    uint8_t is_being_cut_off  # Its output is still to be dropped, once no send refers to it.
    Output output
    Buffer news  # an INFO that waits for the first PONG
    uint64_t progress_ms  # when the output last moved; 0 unless a send has left some over
    Pressure pressure
    # The engine's own.
    uint64_t sending  # not 0 while a send waits
    uint8_t receiving
    uint8_t cancelled
    uint8_t is_registered
    uint8_t must_copy
    uint8_t lacks_zero_copy
    uint8_t large_reads_left
    uint8_t is_draining
    uint32_t polled  # the events that are watched for


cdef struct OutgoingFrame:
    Path path
    iovec extent
    char data[FRAME_MAX_BYTES]


cdef struct Outgoing:
    mmsghdr messages[OUTGOING_FRAMES]
    OutgoingFrame frames[OUTGOING_FRAMES]
    uint32_t count
    uint64_t last_serial


cdef struct Handoff:  # Deliveries gathered for another worker.
    Buffer records
    Match* held
    uint64_t run  # the serial of the last run copied in
    size_t shared_size  # of the runs that stay in their blocks
    uint32_t frames  # that the other worker is to send for datagram publishers


cdef struct Counters:
    uint64_t messages_in
    uint64_t bytes_in
    uint64_t messages_out
    uint64_t bytes_out
    uint64_t frames_in
    uint64_t frames_out
    uint64_t reads  # I/O calls that brought something
    uint64_t writes
    uint64_t syscalls  # to wait, to move bytes, and to wake another worker
    uint64_t stalls  # times that a publisher was paused for a subscriber
    uint64_t zero_copy_refusals  # sends that were made again, with a copy
    uint64_t buffer_shortages  # receives that found no provided buffer, and were made again
    uint64_t completion_overflows  # turns with more completions than the ring's queue holds
    uint64_t slow_consumers
    uint64_t deserted  # messages whose queue member was disconnected while they were in transit
    uint64_t unroutable  # copies for other nodes that the route protocol cannot carry
    uint64_t violations
    uint64_t forgotten_requests  # that could still have been answered
    uint64_t unlogged  # violations and traces that came too fast


cdef struct Drops:  # Datagrams, by reason.
    uint64_t malformed
    uint64_t unknown_session
    uint64_t wrong_secret
    uint64_t wrong_address
    uint64_t too_many_handshakes
    uint64_t forbidden
    uint64_t no_interest
    uint64_t queue_full
    uint64_t backlog_full
    uint64_t send_failed


cdef struct Shard:
    View view
    uint16_t index
    uint16_t peer_count
    Shard* peers[MOST_WORKERS]
    Handoff handoffs[MOST_WORKERS]
    bint handoffs_are_due  # one has grown too large to wait for the end of the turn
    uint64_t run_serial
    uint64_t random
    uint32_t stopping
    # Settings.
    Limits limits
    bint tracing
    Switches switches
    skip_word_fn skip_word
    bint busy_poll
    int udp_fd
    # Connections.
    Table connections  # by client id
    Connection* first_dirty
    Connection* last_dirty
    Spares spares
    size_t high_water  # the backlog beyond which a reader that keeps up is FULL
    uint64_t worst_backlog  # atomic: no connection here that is LAGGING has more waiting
    FairQueue fair_queue
    # The cluster.
    Buffer routes  # their ids
    Buffer picked  # the remote subscriptions that are to get the current message
    Buffer crossing_queues  # the names of those on one node
    # Chores.
    uint64_t now_ms  # at the start of the turn
    Buffer stalled  # ids of the clients that are stalled, the longest first
    Buffer watched  # ids of the clients that may have output to send
    uint64_t review_ms  # the first of theirs
    uint64_t tidy_ms
    uint64_t log_credit_ms  # the time up to which violations have used up the log's patience
    uint64_t peak  # the most connections and subscriptions since the last sweep
    # The engine sends and empties `outgoing`. The core calls it only when that is full.
    void (*send_frames)(void* engine) noexcept nogil
    void* engine
    Counters counters
    Drops drops
    Mailbox commands
    Mailbox adverts
    Mailbox deliveries
    uint64_t shared_waiting  # bytes in the blocks that those refer to
    Outgoing outgoing


cdef inline uint32_t skip_client(const Connection* publisher) noexcept nogil:
    return 0 if publisher.options.echo else publisher.client
