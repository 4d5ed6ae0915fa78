# The state of one worker, which is its shard of the broker, and of each of its connections.
#
# `Connection` and `Shard` are made of parts. Beside each stands the module that is in charge of it.
# No other changes it, except those named after that one, and the code that sets up and frees the
# whole. The structs are all here, since those modules take a whole Shard.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from posix.uio cimport iovec

from subduct.core.auth.permissions cimport Permissions
from subduct.core.auth.replies cimport AllowedReplies
from subduct.core.base.block cimport BlockPool
from subduct.core.base.buffer cimport Buffer
from subduct.core.base.hash_table cimport HashLink, HashTable
from subduct.core.base.intrinsics cimport multiply_and_fold
from subduct.core.base.linux cimport mmsghdr, monotonic_ns, sockaddr_in6
from subduct.core.base.mailbox cimport Mailbox
from subduct.core.base.output cimport Output, output_size
from subduct.core.base.switches cimport Switches
from subduct.core.protocol.frame cimport (
    BROKER_WINDOW_FRAMES, FRAME_MAX_BYTES, FRAME_SECRET_BYTES
)
from subduct.core.protocol.parser cimport Grammar, skip_word_fn
from subduct.core.protocol.websocket cimport WebSocket
from subduct.core.router.accounts cimport Account
from subduct.core.router.state cimport RouterState
from subduct.core.router.streams cimport EarlyRing, Gate, Stream
from subduct.core.sublist.match cimport Match
from subduct.core.sublist.sublist cimport SublistView
from subduct.core.sublist.subscription cimport MAX_WORKERS, SharedLevel, Subscription
from subduct.core.tls.session cimport Tls

cdef enum:
    MAX_OUTGOING_FRAMES = 256  # sent with one syscall
    MAX_FORWARDS = 32  # of one message, one after another

cdef extern from "<stdint.h>":
    const uint64_t NEVER "UINT64_MAX"


cdef struct Options:  # policy.Options and policy.Extensions
    bint verbose
    bint pedantic
    bint echo
    bint headers
    bint no_responders
    bint takes_slow_consumer_error
    bint takes_heartbeats


cdef struct Traffic:  # The bytes are those of payloads and headers.
    uint64_t messages_in
    uint64_t bytes_in
    uint64_t messages_out
    uint64_t bytes_out


cdef enum Phase:
    OPEN
    LINGERING  # reads no more, and sends what is left
    ENDED


cdef struct Lifecycle:
    Phase phase
    uint8_t is_being_cut_off  # Its output is still to be dropped, once no send refers to it.
    uint8_t is_dirty  # The engine is to look at its socket at the end of this turn.
    Connection* next_dirty
    uint64_t active_ms  # when it last had a message or a subscription


cdef struct Pings:
    Buffer deferred_info  # an INFO that waits for our first PONG
    uint32_t outstanding
    uint32_t signs_of_life  # the backlog's count, when a PING was last due
    uint8_t has_pinged
    uint8_t had_input  # since a PING was last due


cdef struct Auth:
    const Permissions* permissions
    AllowedReplies* replies  # NULL without `allow_responses`
    bint must_log_in
    bint is_internal
    uint32_t max_payload  # This and the next are its account's or its user's own.
    uint32_t max_subscriptions


cdef struct Input:
    Buffer partial  # the start of an operation that was cut short; while paused, all that came
    size_t needed  # how long that must be to be worth parsing; 0 for a whole line
    uint64_t received_bytes  # io/transport: from a plain socket, in all
    uint32_t fan_out  # deliveries for each message of the last read
    uint8_t awaits_answer  # from the control plane, to its CONNECT or INFO
    uint8_t hung_up
    uint8_t is_traced  # The operation at which it stalled is in the trace already.


cdef struct Stall:
    Buffer message  # the subject, then any queues; empty if the operation is not a PUB
    uint64_t retry_ms  # when the stall was last looked at
    uint64_t heartbeat_ms  # when the next heartbeat is due
    uint32_t subject_size
    bint is_stalled


cdef enum BacklogLevel:  # From the best state for one more message to the worst.
    NO_BACKLOG
    KEEPING_UP  # Its socket is full, and it reads.
    FULL  # It reads, and has so much waiting that publishers must wait for it.
    LAGGING  # Its socket is full, and it reads too slowly to be waited for.
    NO_LEVEL


cdef struct Backlog:  # How a client keeps up with its output.
    SharedLevel* shared
    BacklogLevel level  # a copy of the shared one
    uint8_t is_watched  # It is in the shard's list of backlogs.
    uint8_t is_lagging
    uint8_t has_been_full  # since this backlog began
    uint8_t has_been_stalled  # likewise
    uint8_t has_caught_up  # ever, from being FULL
    uint8_t is_congested  # It is a route, and changes of interest must wait for it.
    uint32_t socket_bytes  # what its socket held at the last probe; 0 if a send has come since
    uint32_t signs_of_life  # counts progress, which excuses a late PONG
    uint64_t progress_ms  # when the output last moved; 0 unless a send has left some over
    uint64_t sent_bytes
    uint64_t due_bytes  # what `sent_bytes` comes to once all that waited at `due_since_ms` is sent
    uint64_t due_since_ms
    size_t credited_bytes  # that probes saw leave the socket, and that sends have yet to replace
    uint64_t credit_until_us
    uint64_t grace_until_us
    size_t grace_bytes  # the backlog beyond which publishers wait during its grace; else 0
    uint64_t review_ms
    size_t unthrottled_bytes  # that came from frames and changes of interest, which cannot stall


cdef struct DatagramPath:  # How frames are sent to a client.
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


cdef struct HeldFrame:  # Its bytes follow.
    HeldFrame* next
    int64_t sent_ns
    uint32_t size
    uint32_t total
    bint served


cdef struct Reassembly:  # The broker as a receiver of one session's reliable frames.
    uint64_t highest
    uint8_t marks[BROKER_WINDOW_FRAMES]  # for the frames up to that one
    HeldFrame* first_held
    HeldFrame* last_held
    uint32_t held_count
    bint is_stalled  # A frame is held for a FULL subscriber, and the later ones behind it.
    bint is_listed  # among the shard's `stalled_sessions`


cdef struct Reassemblies:
    Buffer stalled_sessions  # their ids
    size_t held_bytes


cdef struct Session:  # A client's UDP session.
    DatagramPath path
    FrameQueue queue  # shard/fair_queue, with broker/datagram
    Reassembly* reassembly  # broker/reliable; NULL until its first reliable frame
    char secret[FRAME_SECRET_BYTES]
    uint32_t token  # which an ACK for it must show; 0 unless it is reliable
    uint8_t features
    uint32_t handshakes_left
    uint32_t counter_slot  # where the kernel counts what it takes from this client; or 0
    uint64_t spent  # shard/limits: that counter's `spent`, at the last search for them
    bint is_local  # on this host, and so behind no interface
    uint64_t last_frame  # broker/frames: the serial of the latest frame queued for this client
    uint64_t last_ack  # broker/frames: likewise, of the broker's own acks


cdef struct Wrapping:  # TLS, WebSocket or both.
    Tls* tls
    WebSocket* websocket
    Output output  # wrapped, and next for the socket
    Buffer held  # frames that wait for a later turn, or for the end of a pause
    size_t held_read
    uint64_t turn  # in which its frames were last read,
    size_t unframed  # and the bytes that they gave in it
    bint is_holding  # It is in the shard's list of those, and its socket is not read.
    bint is_socket_at_end
    bint has_closed  # The last frame and record are in the output.


cdef struct Wrappings:
    Buffer holding  # ids
    uint64_t turn  # broker/timers counts them
    bint has_work  # One of those can go on, so the next turn must not wait.
    void* deflater


cdef struct CutThrough:  # A connection that the kernel may serve.
    Stream* stream
    EarlyRing* ring
    Gate input_gate  # as the worker last set it
    Gate output_gate
    uint64_t skipped_bytes  # of those that the kernel has served
    uint64_t seen_messages  # that the kernel had taken from it at the last catch-up
    uint64_t seen_copied_bytes
    uint64_t lazy_from  # It is read eagerly until the kernel has taken so many messages.
    bint is_watched
    bint is_lazy


cdef struct Watch:  # The connections that cut-through has served of late.
    Buffer clients  # ids
    uint64_t due_ms  # of the next catch-up
    uint64_t overloaded_until_ms
    size_t behind  # how many had early bytes at this catch-up
    # The BPF ring buffer through which the programs name a connection. NULL until there is one.
    uint64_t* consumed
    const uint64_t* produced
    const char* records
    size_t ring_bytes
    int ring_fd


cdef struct Connection:  # A client or a route. The engine's state for its socket follows it.
    HashLink by_client
    uint32_t client
    int fd
    Account* account  # control/worker; broker/input sets a route's for each operation
    Options options  # control/worker
    Grammar grammar  # control/worker
    Lifecycle life  # shard/connection
    Traffic traffic  # shard/connection
    HashTable subscriptions  # shard/connection; by sid
    HashTable shadows  # shard/shadows; by their parents' hashes
    Output output  # shard/connection, which makes room for broker/delivery and broker/routes
    Backlog backlog  # shard/backlog
    Auth auth  # shard/authorization; broker/delivery allows replies
    Pings pings  # shard/connection
    Input input  # broker/input, which may give `partial` to broker/publish
    Stall stall  # broker/backpressure
    Session* session  # broker/datagram; NULL if it has none
    Wrapping* wrapping  # broker/wrapping; likewise
    CutThrough* cut_through  # broker/cut_through, with shard/gates; likewise


cdef struct Settings:  # policy.Limits, and -V
    uint32_t max_control_line
    uint32_t max_payload
    size_t max_pending
    size_t max_pending_total
    size_t max_subscriptions
    size_t max_subscription_tokens
    uint64_t write_deadline_ms
    uint64_t route_write_deadline_ms
    bint is_deadline_strict
    size_t min_pace  # in bytes a millisecond, at which a reader keeps up
    bint tracing


cdef struct Connections:
    HashTable by_client
    Connection* first_dirty
    Connection* last_dirty


cdef struct Backlogs:
    size_t high_water  # the backlog beyond which a reader that keeps up is FULL
    uint64_t worst  # atomic: no connection here that is LAGGING has more bytes waiting
    Buffer watched  # ids of the clients that may have output left over
    uint64_t review_ms  # the earliest of theirs


cdef struct FairQueue:
    Buffer senders  # the ids of those with frames in their queues
    size_t next_sender
    size_t charged_bytes  # of all their queues
    int64_t work_left  # in this turn
    uint64_t frames_in  # the counter, at the end of the last turn


cdef struct Handoff:  # Deliveries gathered for another worker.
    Buffer records
    Match* held
    uint64_t batch_serial  # of the last batch that was copied in
    size_t shared_size  # of the batches that stay in their blocks
    uint32_t frames  # that the other worker is to send for datagram publishers


cdef struct Peers:  # All the workers, this one among them.
    uint16_t own_index
    uint16_t count
    bint handoffs_are_due  # One has grown too large to wait for the end of the turn.
    uint64_t batch_serial
    uint64_t frames_handed_off  # that the others were to send
    Shard* shards[MAX_WORKERS]
    Handoff handoffs[MAX_WORKERS]


cdef struct Routes:
    Buffer ids
    Buffer queues  # the names of the queue groups that the next RMSG is for


cdef struct MemberPicker:
    uint64_t random
    Buffer remotes  # the remote subscriptions that are to get the current message


cdef struct Forwarding:  # The message that is being forwarded.
    Subscription* path[MAX_FORWARDS]  # the forwarders that it has been through
    uint32_t depth
    uint32_t copies
    uint64_t expiry_due_ms  # when to free the requests that nobody has answered


cdef struct Trim:  # For giving memory back.
    uint64_t due_ms
    uint64_t peak  # the most connections and subscriptions since the last sweep


cdef struct OutgoingFrame:
    DatagramPath path
    iovec iov
    char data[FRAME_MAX_BYTES]


cdef struct OutgoingFrames:
    mmsghdr messages[MAX_OUTGOING_FRAMES]
    OutgoingFrame frames[MAX_OUTGOING_FRAMES]
    uint32_t count
    uint64_t last_serial


cdef struct Engine:  # What the I/O engine does for the shard.
    void* state
    bint is_stepped  # by a test, so `now_ms` is all the clock there is
    size_t socket_size  # the bytes that it wants behind each Connection
    # Sends and empties `outgoing`. Unless `at_once`, the frames may wait for the next syscall.
    void (*send_frames)(Shard* shard, bint at_once) noexcept nogil
    # Sends, receives or closes, as a dirty connection needs.
    void (*update_socket)(Shard* shard, Connection* connection) noexcept nogil
    # Begins a turn whenever the watch's ring gets a record.
    void (*await_wakeups)(Shard* shard) noexcept nogil


cdef struct Counters:
    uint64_t messages_in
    uint64_t bytes_in
    uint64_t messages_out
    uint64_t bytes_out
    uint64_t frames_in
    uint64_t frames_out
    uint64_t repairs  # frames that came again
    uint64_t reads  # I/O calls that brought something
    uint64_t writes
    uint64_t syscalls  # to wait, to move bytes, and to wake another worker
    uint64_t stalls  # times that a publisher was paused for a subscriber
    uint64_t zero_copy_refusals  # sends that were made again, with a copy
    uint64_t buffer_shortages  # receives that found no provided buffer, and were made again
    uint64_t completion_overflows  # turns with more completions than the ring's queue holds
    uint64_t slow_consumers
    uint64_t deserted  # messages whose queue member was disconnected while they were in transit
    uint64_t unroutable  # copies that a route cannot carry, or that imports would forward for ever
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


cdef struct Mail:  # What other threads send to this worker. The three share one eventfd.
    Mailbox commands
    Mailbox route_interest
    Mailbox handoffs
    uint64_t shared_bytes  # atomic: in the blocks that those handoffs refer to
    uint32_t frames  # atomic: that this worker is to send for them
    bint is_corked  # under the GIL: commands are gathered, to be signalled together
    uint32_t is_stopping  # atomic: it ends with its last connection, and no peer waits for it


cdef struct Shard:
    RouterState* router
    SublistView sublist  # sublist/sublist
    Settings settings  # control/worker
    Switches switches  # control/worker
    skip_word_fn skip_word  # control/worker
    Engine engine  # io
    uint64_t now_ms  # io/turn: the time at the start of the turn
    Connections connections  # shard/connection
    BlockPool blocks  # base/block
    Backlogs backlogs  # shard/backlog, with broker/backpressure
    FairQueue fair_queue  # shard/fair_queue, with broker/datagram
    Reassemblies reassemblies  # broker/reliable, with shard/connection
    Wrappings wrappings  # broker/wrapping
    Watch watch  # broker/cut_through
    uint64_t log_credit_ms  # shard/authorization
    Routes routes  # broker/routes
    Peers peers  # broker/handoff
    Forwarding forwarding  # broker/forwarding
    MemberPicker picker  # broker/queue_groups
    Buffer stalled  # broker/backpressure: ids of the stalled clients, the longest first
    Trim trim  # broker/timers
    uint64_t events_due_ms  # shard/connection, with broker/timers: when to wake the control plane
    Counters counters  # Any module counts here,
    Drops drops  # and here.
    Mail mail  # other threads
    OutgoingFrames outgoing  # broker/frames fills it, and the engine empties it


cdef inline int64_t exact_time_ns(const Shard* shard) noexcept nogil:
    return shard.now_ms * 1_000_000 if shard.engine.is_stepped else monotonic_ns()


cdef inline size_t wrapped_bytes(const Connection* connection) noexcept nogil:
    """Output that has left `output`, and that the socket has yet to take."""
    return output_size(&connection.wrapping.output) if connection.wrapping else 0


cdef inline uint32_t skip_client(const Connection* publisher) noexcept nogil:
    """The client that must not get this publisher's messages, or 0."""
    return 0 if publisher.options.echo else publisher.client


cdef inline uint64_t next_random(Shard* shard) noexcept nogil:
    cdef uint64_t state = shard.picker.random + 0xA0761D6478BD642FULL
    shard.picker.random = state
    return multiply_and_fold(state, state ^ 0xE7037ED1A0B428DBULL)
