"""Posts the control plane's commands to a worker, and carries them out on the worker's thread.

worker.pyi says what each command does.
"""

cimport cython
from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from posix.unistd cimport close

from subduct.core.auth.permissions cimport CompiledPermissions, Permissions
from subduct.core.base.block cimport block_pool_drain
from subduct.core.base.buffer cimport Buffer, buffer_free, buffer_span
from subduct.core.base.hash_table cimport table_list
from subduct.core.base.intrinsics cimport allocate, atomic_get, atomic_set
from subduct.core.base.linux cimport sockaddr_in6
from subduct.core.base.mailbox cimport (
    mailbox_add, mailbox_init, mailbox_signal, mailbox_take, new_eventfd
)
from subduct.core.base.span cimport Span, first_word, span, span_of
from subduct.core.broker.cut_through cimport start_cut_through
from subduct.core.broker.datagram cimport bind_session, open_session
from subduct.core.broker.handoff cimport receive_handoffs
from subduct.core.broker.input cimport resume_input
from subduct.core.broker.routes cimport open_route
from subduct.core.broker.wrapping cimport decrypted_received, start_wrapping
from subduct.core.protocol.frame cimport FRAME_MAX_BYTES, FRAME_SECRET_BYTES
from subduct.core.protocol.parser cimport best_skip_word, route_grammar
from subduct.core.protocol.websocket cimport deflater_free
from subduct.core.router.accounts cimport Account
from subduct.core.router.event_queue cimport (
    EVENT_SNAPSHOT, REASON_CONTROL_PLANE, Event, event_for, post_event
)
from subduct.core.router.router cimport router_fence_session
from subduct.core.router.streams cimport GATE_BUSY
from subduct.core.shard.authorization cimport set_permissions
from subduct.core.shard.backlog cimport check_budget
from subduct.core.shard.connection cimport (
    abort_connection, close_connection, end_all_subscriptions, find_connection, mark_dirty,
    open_connection, send_info, send_ping, write
)
from subduct.core.shard.gates cimport close_gates
from subduct.core.shard.limits cimport end_spent_subscriptions, find_unless_spent
from subduct.core.shard.shadows cimport update_shadows
from subduct.core.shard.snapshot cimport snapshot_connection, snapshot_part
from subduct.core.shard.state cimport (
    NEVER, OPEN, Connection, DatagramPath, Options, Session, Settings, Watch
)
from subduct.core.sublist.sublist cimport view_close, view_open
from subduct.core.sublist.subscription cimport MAX_WORKERS, Subscription
from subduct.core.sublist.trie cimport MAX_TOKENS
from subduct.core.tls.session cimport Tls, TlsSession

import secrets

from subduct.core.policy import Extensions, Handover


cdef enum:
    MAX_LISTED_AT_ONCE = 8192  # of one connection's subscriptions, while all others wait


cdef enum:
    MAX_INTERNAL_BYTES = 999_999_999  # The protocol's sizes have at most nine digits.


cdef enum CommandKind:
    ADOPT
    ADOPT_ROUTE
    ADMIT
    RESUME
    BIND
    SET_PERMISSIONS
    OPEN_SESSION
    BIND_SESSION
    SEND_TEXT
    SEND_INFO
    SEND_PING
    CLOSE
    ABORT
    END_SPENT
    SNAPSHOT
    START_CUT_THROUGH
    WATCH_RING
    # The rest are for every connection.
    END_ALL_SPENT
    REVIEW_IMPORTS
    CONFIGURE
    CLOSE_ALL
    STOP


cdef struct Binding:  # policy.Binding
    uint32_t account
    uint32_t max_payload
    uint32_t max_subscriptions
    bint is_internal


cdef struct Command:  # Text for the client follows it.
    CommandKind kind
    uint32_t client
    uint32_t text_size
    int fd
    Tls* tls
    bint is_websocket
    bint may_deflate
    uint32_t unread_size  # of input, with which the text ends
    bint must_log_in
    bint lists_subscriptions
    uint32_t slot
    Watch watch
    uint32_t part
    uint32_t parts  # a power of two; 0 for the worker to choose
    uint64_t serial
    uint64_t max_pings_out
    const Permissions* permissions
    Binding binding
    Options options
    Session session
    Settings settings


cdef void run_commands(Shard* shard) noexcept nogil:
    cdef Buffer mail = mailbox_take(&shard.mail.commands)
    receive_handoffs(shard)  # Second, so that no command overtakes what was handed over before it.
    cdef Command command
    cdef size_t at = 0
    while at < mail.size:
        memcpy(&command, mail.data + at, sizeof(command))
        at += sizeof(command)
        run_command(shard, &command, span(mail.data + at, command.text_size))
        at += command.text_size
    buffer_free(&mail)


cdef void run_command(Shard* shard, Command* command, Span text) noexcept nogil:
    cdef Connection* connection
    if command.kind == SNAPSHOT:
        take_snapshot(shard, command)
    elif command.kind == START_CUT_THROUGH:
        start_cut_through(shard, find_connection(shard, command.client), command.slot)
    elif command.kind == WATCH_RING:
        shard.watch = command.watch
        shard.engine.await_wakeups(shard)
    elif command.kind >= END_ALL_SPENT:
        apply_to_all(shard, command, text)
    elif command.kind == ADOPT or command.kind == ADOPT_ROUTE:
        adopt(shard, command, text)
    else:
        connection = find_connection(shard, command.client)
        if connection:  # It may have ended while the command was on its way.
            apply(shard, connection, command, text)


cdef void adopt(Shard* shard, Command* command, Span text) noexcept nogil:
    cdef Connection* connection = open_connection(shard, command.client, command.fd)
    if command.tls != NULL or command.is_websocket:
        start_wrapping(shard, connection, command.tls, command.is_websocket, command.may_deflate)
    if command.kind == ADOPT:
        bind(shard, connection, command.binding)
    text.size -= command.unread_size
    connection.input.received_bytes = command.unread_size
    apply(shard, connection, command, text)
    decrypted_received(shard, connection, span(text.at + text.size, command.unread_size))


cdef void apply_limits(Connection* client, const Settings* settings) noexcept nogil:
    client.grammar.max_line = settings.max_control_line
    client.grammar.max_payload = min(settings.max_payload, client.auth.max_payload)
    if client.auth.is_internal:
        client.grammar.max_line = client.grammar.max_payload = MAX_INTERNAL_BYTES


cdef void bind(Shard* shard, Connection* client, Binding binding) noexcept nogil:
    cdef Account* account = shard.router.accounts.by_number[binding.account]
    if account != client.account:
        end_all_subscriptions(shard, client)
        client.account = account
        if client.session != NULL or client.cut_through != NULL:
            router_fence_session(shard.router, client.client)
    client.auth.is_internal = binding.is_internal
    client.auth.max_payload = binding.max_payload
    client.auth.max_subscriptions = binding.max_subscriptions
    apply_limits(client, &shard.settings)


cdef void review_imports(Shard* shard, Connection* client) noexcept nogil:
    if not (client.shadows.count or atomic_get(&client.account.has_imports)):
        return
    cdef Subscription** subscriptions = <Subscription**>table_list(&client.subscriptions)
    cdef Subscription* each
    for each in subscriptions[:client.subscriptions.count]:
        update_shadows(shard, client, each)
    free(subscriptions)


cdef void apply(Shard* shard, Connection* connection, Command* command, Span text) noexcept nogil:
    cdef CommandKind kind = command.kind
    if kind == SEND_INFO:
        send_info(shard, connection, text)
        return
    if kind == END_SPENT:
        while text.size:
            find_unless_spent(shard, connection, first_word(&text))
        return
    if connection.cut_through != NULL and kind in (
        ADMIT, BIND, SET_PERMISSIONS, OPEN_SESSION, REVIEW_IMPORTS, CONFIGURE
    ):
        close_gates(shard, connection, GATE_BUSY)
        mark_dirty(shard, connection)
    write(shard, connection, text)
    if kind == ABORT or kind == STOP:
        abort_connection(shard, connection, REASON_CONTROL_PLANE)
    elif connection.life.phase != OPEN:
        return
    elif kind == CLOSE or kind == CLOSE_ALL:
        close_connection(shard, connection, REASON_CONTROL_PLANE)
    elif kind == ADOPT or kind == SET_PERMISSIONS:
        set_permissions(shard, connection, command.permissions, command.must_log_in)
    elif kind == ADOPT_ROUTE:
        connection.options, connection.grammar = command.options, route_grammar()
        open_route(shard, connection)
    elif kind == ADMIT:
        connection.options, connection.grammar.headers = command.options, command.options.headers
        set_permissions(shard, connection, command.permissions, False)
        resume_input(shard, connection)
    elif kind == BIND:
        bind(shard, connection, command.binding)
    elif kind == REVIEW_IMPORTS and not connection.grammar.is_route:
        review_imports(shard, connection)
    elif kind == RESUME:
        resume_input(shard, connection)
    elif kind == OPEN_SESSION and not connection.session:
        open_session(shard, connection, &command.session)
    elif kind == BIND_SESSION and connection.session:
        bind_session(shard, connection.session, &command.session.path)
    elif kind == END_ALL_SPENT:
        end_spent_subscriptions(shard, connection)
    elif kind == SEND_PING:
        send_ping(shard, connection, command.max_pings_out)
    elif kind == CONFIGURE and not connection.grammar.is_route:
        apply_limits(connection, &command.settings)


cdef void apply_to_all(Shard* shard, Command* command, Span text) noexcept nogil:
    cdef Connection** connections = <Connection**>table_list(&shard.connections.by_client)
    cdef Connection* connection
    for connection in connections[:shard.connections.by_client.count]:
        apply(shard, connection, command, text)
    free(connections)
    if command.kind == CONFIGURE:
        shard.settings = command.settings
        check_budget(shard)
    elif command.kind == STOP:
        atomic_set(&shard.mail.is_stopping, True)


cdef void snapshot_all(Shard* shard, bint with_lists, Buffer* into) noexcept nogil:
    cdef Connection** connections = <Connection**>table_list(&shard.connections.by_client)
    cdef Connection* connection
    for connection in connections[:shard.connections.by_client.count]:
        if connection.life.phase == OPEN:
            snapshot_connection(shard, connection, <size_t>-1 if with_lists else 0, into)
    free(connections)


cdef void take_snapshot(Shard* shard, Command* command) noexcept nogil:
    cdef Connection* connection = find_connection(shard, command.client)
    cdef Buffer stats = Buffer(NULL, 0, 0)
    cdef Event event = event_for(EVENT_SNAPSHOT, 0)
    event.serial, event.parts = command.serial, max(command.parts, 1U)
    if not command.client:
        snapshot_all(shard, command.lists_subscriptions, &stats)
    elif connection and connection.life.phase == OPEN and command.lists_subscriptions:
        while not command.parts and (
            connection.subscriptions.count > event.parts * MAX_LISTED_AT_ONCE
        ):
            event.parts *= 2
        snapshot_part(shard, connection, command.part, event.parts, &stats)
    elif connection and connection.life.phase == OPEN:
        snapshot_connection(shard, connection, 0, &stats)
    post_event(&shard.router.client_events, event, buffer_span(&stats))
    buffer_free(&stats)


cdef Settings read_settings(limits, bint tracing) except *:
    return Settings(
        limits.max_control_line,
        limits.max_payload,
        limits.max_pending,
        limits.pending_budget,
        limits.max_subscriptions,
        min(limits.max_subscription_tokens or MAX_TOKENS, MAX_TOKENS),
        int(limits.write_deadline_s * 1000),
        int((limits.route_write_deadline_s or limits.write_deadline_s) * 1000),
        limits.is_deadline_strict,
        limits.min_pace // 1000,
        tracing,
    )


cdef Binding read_binding(Router router, binding) except *:
    account, *limits, is_internal = binding
    if not 0 <= account < router.state.accounts.by_name.count:
        raise ValueError(f"there is no account number {account}")
    limits = [UINT32_MAX if each is None else min(each, UINT32_MAX) for each in limits]
    return Binding(account, limits[0], limits[1], is_internal)


cdef Command command_for(
    CommandKind kind, uint32_t client, CompiledPermissions permissions=None
) noexcept:
    cdef Command command
    memset(&command, 0, sizeof(command))
    command.kind, command.client = kind, client
    command.permissions = NULL if permissions is None else &permissions.compiled
    return command


cdef void post(Shard* shard, Command command, bytes text=b"") noexcept:
    command.text_size = len(text)
    cdef Span head = span(<char*>&command, sizeof(command))
    mailbox_add(&shard.mail.commands, head, span_of(text), not shard.mail.is_corked)


cdef post_adoption(Shard* shard, Command command, int fd, bytes text, handover):
    cdef TlsSession tls = handover.tls
    command.fd, command.tls = fd, NULL if tls is None else tls.release()
    command.is_websocket, command.may_deflate = handover.is_websocket, handover.may_deflate
    command.unread_size = len(handover.unread)
    post(shard, command, text + handover.unread)


@cython.no_gc_clear  # The router must outlast the view of its sublist.
cdef class Worker:
    max_pool_size = MAX_WORKERS

    def __cinit__(self, Router router not None, int udp_fd, limits, tuning, bint busy_poll=False):
        cdef int event_fd = new_eventfd()
        cdef Shard* shard = <Shard*>allocate(sizeof(Shard))
        self.shard, self.router, self.udp_fd, self.busy_poll = shard, router, udp_fd, busy_poll
        shard.router = router.state
        view_open(&shard.sublist, &router.state.sublist)
        mailbox_init(&shard.mail.commands, event_fd)
        mailbox_init(&shard.mail.handoffs, event_fd)
        mailbox_init(&shard.mail.route_interest, event_fd)
        shard.peers.shards[0], shard.peers.count = shard, 1
        shard.picker.random = secrets.randbits(64)
        shard.backlogs.review_ms = shard.trim.due_ms = shard.events_due_ms = NEVER
        shard.watch.due_ms = shard.forwarding.expiry_due_ms = NEVER
        shard.settings, shard.switches = read_settings(limits, False), vars(tuning)
        shard.skip_word = best_skip_word() if tuning.vectors else NULL
        check_budget(shard)

    def __dealloc__(self):
        cdef Shard* shard = self.shard
        if not shard:
            return
        for index in range(shard.peers.count):
            buffer_free(&shard.peers.handoffs[index].records)
        buffer_free(&shard.routes.ids)
        buffer_free(&shard.routes.queues)
        buffer_free(&shard.picker.remotes)
        buffer_free(&shard.stalled)
        buffer_free(&shard.watch.clients)
        buffer_free(&shard.wrappings.holding)
        deflater_free(shard.wrappings.deflater)
        buffer_free(&shard.reassemblies.stalled_sessions)
        buffer_free(&shard.backlogs.watched)
        buffer_free(&shard.fair_queue.senders)
        block_pool_drain(&shard.blocks)
        buffer_free(&shard.mail.route_interest.mail)
        buffer_free(&shard.mail.handoffs.mail)
        buffer_free(&shard.mail.commands.mail)
        close(shard.mail.commands.event_fd)
        view_close(&shard.sublist)
        free(shard)

    def discard(self):
        pass

    def join_pool(self, list workers):
        if len(workers) > MAX_WORKERS:
            raise ValueError(f"there can be at most {MAX_WORKERS} workers")
        self.peers = list(workers)
        self.shard.peers.own_index, self.shard.peers.count = workers.index(self), len(workers)
        for index, peer in enumerate(workers):
            self.shard.peers.shards[index] = (<Worker?>peer).shard

    @property
    def counters(self):
        return {**<dict>self.shard.counters, **<dict>self.shard.sublist.lookups}

    @property
    def drops(self):
        return self.shard.drops

    @property
    def connections(self):
        return self.shard.connections.by_client.count

    def cork(self):
        self.shard.mail.is_corked = True

    def uncork(self):
        self.shard.mail.is_corked = False
        mailbox_signal(&self.shard.mail.commands)

    def configure(self, limits, tracing):
        cdef Command command = command_for(CONFIGURE, 0)
        command.settings = read_settings(limits, tracing)
        post(self.shard, command)

    def snapshot(self, serial, client=0, subscriptions=False, part=0, parts=0):
        cdef Command command = command_for(SNAPSHOT, client)
        command.serial, command.lists_subscriptions = serial, subscriptions
        command.part, command.parts = part, parts
        post(self.shard, command)

    def adopt(
        self, client, fd, bytes info, permissions=None, must_log_in=False, handover=Handover(),
        binding=None
    ):
        cdef Command command = command_for(ADOPT, client, permissions)
        command.binding = Binding(0, UINT32_MAX, UINT32_MAX, False)
        if binding is not None:
            command.binding = read_binding(self.router, binding)
        command.must_log_in = must_log_in
        post_adoption(self.shard, command, fd, info, handover)

    def adopt_route(self, client, fd, headers, handover=Handover()):
        cdef Command command = command_for(ADOPT_ROUTE, client)
        command.options.headers, command.options.takes_heartbeats = headers, True
        post_adoption(self.shard, command, fd, b"", handover)

    def admit(self, client, options, bytes answer, permissions=None, extensions=Extensions()):
        cdef Command command = command_for(ADMIT, client, permissions)
        command.options = Options(
            options.verbose,
            options.pedantic,
            options.echo,
            options.headers,
            options.no_responders,
            extensions.slow_consumer_error,
            extensions.heartbeats,
        )
        post(self.shard, command, answer)

    def bind(self, client, binding):
        cdef Command command = command_for(BIND, client)
        command.binding = read_binding(self.router, binding)
        post(self.shard, command)

    def review_imports(self):
        post(self.shard, command_for(REVIEW_IMPORTS, 0))

    def resume(self, client):
        post(self.shard, command_for(RESUME, client))

    def set_permissions(self, client, permissions):
        post(self.shard, command_for(SET_PERMISSIONS, client, permissions))

    def open_session(self, client, bytes secret, is_local, bytes info, features=0, token=0):
        cdef Command command = command_for(OPEN_SESSION, client)
        if len(secret) != FRAME_SECRET_BYTES:
            raise ValueError("the secret has the wrong length")
        memcpy(command.session.secret, <char*>secret, FRAME_SECRET_BYTES)
        command.session.is_local = is_local
        command.session.features, command.session.token = features, token
        post(self.shard, command, info)

    def bind_session(self, client, bytes address, bytes source, max_frame):
        cdef Command command = command_for(BIND_SESSION, client)
        cdef DatagramPath* path = &command.session.path
        if <size_t>len(address) > sizeof(sockaddr_in6) or <size_t>len(source) > sizeof(path.source):
            raise ValueError("the address or the control message is too long")
        path.address_size, path.source_size = len(address), len(source)
        path.max_frame = min(max_frame, FRAME_MAX_BYTES)
        memcpy(&path.address, <char*>address, path.address_size)
        memcpy(path.source, <char*>source, path.source_size)
        post(self.shard, command)

    def watch_ring(self, fd, uint8_t[::1] consumer, const uint8_t[::1] producer):
        cdef Command command = command_for(WATCH_RING, 0)
        cdef size_t page_bytes = consumer.nbytes
        self.ring_memory = consumer, producer
        command.watch.due_ms, command.watch.ring_fd = NEVER, fd
        command.watch.consumed = <uint64_t*>&consumer[0]
        command.watch.produced = <const uint64_t*>&producer[0]
        command.watch.records = <const char*>&producer[page_bytes]
        command.watch.ring_bytes = producer.nbytes - page_bytes
        post(self.shard, command)

    def start_cut_through(self, client, slot):
        cdef Command command = command_for(START_CUT_THROUGH, client)
        command.slot = slot
        post(self.shard, command)

    def end_spent(self, client, sids):
        post(self.shard, command_for(END_SPENT, client), b" ".join([b"%d" % sid for sid in sids]))

    def end_all_spent(self):
        post(self.shard, command_for(END_ALL_SPENT, 0))

    def send(self, client, bytes text):
        post(self.shard, command_for(SEND_TEXT, client), text)

    def send_info(self, client, bytes info):
        post(self.shard, command_for(SEND_INFO, client), info)

    def ping(self, client, max_pings_out):
        cdef Command command = command_for(SEND_PING, client)
        command.max_pings_out = max_pings_out
        post(self.shard, command)

    def close(self, client, bytes text=b""):
        post(self.shard, command_for(CLOSE, client), text)

    def abort(self, client):
        post(self.shard, command_for(ABORT, client))

    def close_all(self):
        post(self.shard, command_for(CLOSE_ALL, 0))

    def stop(self):
        post(self.shard, command_for(STOP, 0))
