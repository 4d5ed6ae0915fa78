"""Keeps a client's datagram session, or its stream for cut-through, in step with its login."""

from subduct.config.settings import User
from subduct.hosts import ip_of, unmapped
from subduct.server.base.protocol import Transport
from subduct.server.clients.client import Client
from subduct.server.clients.connect import NO_CONNECT
from subduct.server.datagram.sessions import Session, Sessions
from subduct.server.datagram.streams import Stream, Streams
from subduct.server.net.sockets import Endpoints


class ClientOffload:
    def __init__(self, sessions: Sessions, streams: Streams, clients: dict[int, Client]) -> None:
        self.sessions, self._streams, self._clients = sessions, streams, clients

    @property
    def cuts_through(self) -> bool:
        return self._streams.is_wanted

    def use_cut_through(self, is_on: bool) -> None:
        """A client that the kernel has been given stays with it, though the programs may go."""
        self._streams.is_wanted = is_on
        for client in self._clients.values() if is_on else ():
            self._open_stream(client)

    def on_login(self, client: Client, user: User) -> None:
        """Gives the client a session if it has asked for one, or else perhaps a stream."""
        if client.connect.frame_version:
            self._close_stream(client)
            self._open_session(client, user)
        elif client.stream:
            self.update(client, user)
        elif self._streams.is_wanted:
            self._open_stream(client)

    def update(self, client: Client, user: User) -> None:
        """Tells the kernel of new permissions or a new binding. Call it before the worker is told.

        That raises the fence, which then comes down only after all that was queued before.
        """
        if session := client.session:
            session.publish_rules, session.binding = user.permissions.publish, client.binding
            self.sessions.update(session)
        elif stream := client.stream:
            stream.publish_rules, stream.account = user.permissions.publish, client.binding.account
            self._streams.update(stream)

    def close(self, client: Client) -> None:
        if client.session:
            self.sessions.close(client.session)
            client.session = None
        self._close_stream(client)

    def _open_session(self, client: Client, user: User) -> None:
        try:
            endpoints = Endpoints.of(client.fd)
        except OSError:  # The worker has closed it, or soon will.
            return
        client.session = Session(
            client.id,
            endpoints,
            client.connect.options.echo,
            user.permissions.publish,
            client.binding,
            client.connect.granted_features,
        )

    def _open_stream(self, client: Client) -> None:
        is_plain = client.transport is Transport.TCP and not (client.tls or client.session)
        if is_plain and client.user and client.connect is not NO_CONNECT and not client.stream:
            rules = client.user.permissions.publish
            address = unmapped(ip_of(client.ip)), client.port
            client.stream = Stream(
                client.id, client.fd, address, client.sent_bytes, rules, client.binding.account
            )
            self._streams.open(client.stream)

    def _close_stream(self, client: Client) -> None:
        if client.stream:
            self._streams.close(client.stream)
            client.stream = None
