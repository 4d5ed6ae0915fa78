"""Carries out the commands that the control plane has posted to a worker."""

from libc.stdlib cimport free
from libc.string cimport memcpy

from subduct.core.buffer cimport Buffer, buffer_append, buffer_free, buffer_span
from subduct.core.connection cimport (
    abort_connection,
    close_connection,
    find_connection,
    open_connection,
    say,
    write,
)
from subduct.core.exchange cimport catch_up
from subduct.core.framing cimport send_ready
from subduct.core.guard cimport grant
from subduct.core.journal cimport CONTROL_PLANE, STALE, report_surveyed
from subduct.core.mailbox cimport mailbox_take
from subduct.core.native cimport allocate, atomic_set
from subduct.core.pressure cimport check_budget
from subduct.core.router cimport router_open_session
from subduct.core.routes cimport open_route
from subduct.core.span cimport Span, span
from subduct.core.state cimport OPEN, Connection
from subduct.core.stream cimport stream_resume
from subduct.core.survey cimport describe
from subduct.core.table cimport table_list


cdef void ping(Shard* shard, Connection* connection, uint64_t most_out) noexcept nogil:
    """A client that has been busy is alive, though its PONG may wait behind its messages."""
    if connection.has_spoken or connection.is_stalled:
        connection.has_spoken = False
    elif connection.pings_out < most_out:
        connection.pings_out += 1
        say(shard, connection, b"PING\r\n")
    elif not connection.shows_life:
        say(shard, connection, b"-ERR 'Stale Connection'\r\n")
        close_connection(shard, connection, STALE)
    connection.shows_life = False


cdef void obey(Shard* shard, Connection* connection, Command* command, Span text) noexcept nogil:
    cdef Order order = command.order
    if order == INFORM and not connection.has_pinged:
        connection.news.size = 0
        buffer_append(&connection.news, text)
        return
    write(shard, connection, text)
    if order == ABORT or order == STOP:
        abort_connection(shard, connection, CONTROL_PLANE)
    elif connection.phase != OPEN:
        return
    elif order == CLOSE or order == CLOSE_ALL:
        close_connection(shard, connection, CONTROL_PLANE)
    elif order == ADOPT or order == GRANT:
        connection.must_log_in = command.flag
        grant(shard, connection, command.rights)
    elif order == ADOPT_ROUTE:
        connection.options = command.options
        open_route(shard, connection)
    elif order == ADMIT:
        connection.must_log_in = False
        connection.options = command.options
        connection.grammar.headers = command.options.headers
        grant(shard, connection, command.rights)
        stream_resume(shard, connection)
    elif order == RESUME:
        stream_resume(shard, connection)
    elif order == OPEN_SESSION and not connection.session:
        connection.session = <Session*>allocate(sizeof(Session))
        connection.session[0] = command.session
        if not command.session.is_local:
            connection.session.counter_slot = router_open_session(shard.view.routing)
    elif order == BIND_SESSION and connection.session:
        connection.session.path = command.session.path
        send_ready(shard, connection.session)
    elif order == PING:
        ping(shard, connection, command.number)
    elif order == CONFIGURE and not connection.grammar.is_route:
        connection.grammar.max_line = command.limits.max_control_line
        connection.grammar.max_payload = command.limits.max_payload


cdef void obey_everywhere(Shard* shard, Command* command, Span text) noexcept nogil:
    cdef Connection** connections = <Connection**>table_list(&shard.connections)
    cdef Connection* connection
    for connection in connections[:shard.connections.count]:
        obey(shard, connection, command, text)
    free(connections)
    if command.order == CONFIGURE:
        shard.limits, shard.tracing = command.limits, command.flag
        check_budget(shard)
    elif command.order == STOP:
        atomic_set(&shard.stopping, True)


cdef void survey(Shard* shard, Command* command) noexcept nogil:
    cdef Connection* connection = find_connection(shard, command.client)
    cdef Connection** connections = &connection
    cdef size_t index, count = connection != NULL
    cdef Buffer figures = Buffer(NULL, 0, 0)
    if not command.client:
        connections, count = <Connection**>table_list(&shard.connections), shard.connections.count
    for index in range(count):
        if connections[index].phase == OPEN:
            describe(shard, connections[index], <size_t>-1 if command.flag else 0, &figures)
    if not command.client:
        free(connections)
    report_surveyed(&shard.view.routing.client_journal, command.number, buffer_span(&figures))
    buffer_free(&figures)


cdef void carry_out(Shard* shard, Command* command, Span text) noexcept nogil:
    cdef Connection* connection
    if command.order == SURVEY:
        survey(shard, command)
    elif command.order >= CONFIGURE:
        obey_everywhere(shard, command, text)
    elif command.order == ADOPT or command.order == ADOPT_ROUTE:
        connection = open_connection(shard, command.client, command.fd, command.reader_fd)
        obey(shard, connection, command, text)
    else:
        connection = find_connection(shard, command.client)
        if connection:  # It may have ended while the command was on its way.
            obey(shard, connection, command, text)


cdef void read_mail(Shard* shard) noexcept nogil:
    cdef Buffer mail = mailbox_take(&shard.commands)
    catch_up(shard)  # Second, so that no command overtakes what was handed over before it.
    cdef Command command
    cdef size_t at = 0
    while at < mail.size:
        memcpy(&command, mail.data + at, sizeof(command))
        at += sizeof(command)
        carry_out(shard, &command, span(mail.data + at, command.text_size))
        at += command.text_size
    buffer_free(&mail)
