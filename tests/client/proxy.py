"""A network between one client and a real broker that shows, mangles and forges datagrams."""

import asyncio
import re
import socket

from subduct.frame import Frame, Kind

REPAIR = 4


class Relay:
    def __init__(self, broker):
        self.broker = broker
        self.sent = []
        """The client's frames, lost ones too."""
        self.streamed = b""
        """The client's bytes on TCP."""
        self.loses = lambda frame: False
        self.mangles = lambda frame: [frame]
        """Gives the frames that the client gets in place of one MSG frame."""
        self.stream_open = asyncio.Event()
        """While it is clear, the broker's bytes on TCP are held back."""
        self.stream_open.set()
        self._writers = []

    @property
    def published(self):
        return [frame for frame in self.sent if frame.kind == Kind.PUB and not frame.flags & REPAIR]

    def forge(self, datagram):
        """Sends the client a datagram from what it takes for the broker."""
        self._near.sendto(datagram, self.client_address)

    def forge_on_stream(self, data):
        self._writers[0].write(data)

    def hang_up(self):
        for writer in self._writers:
            writer.close()

    async def __aenter__(self):
        self._near, self._far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        self._near.bind(("127.0.0.1", 0))
        self._far.bind(("127.0.0.1", 0))
        loop = asyncio.get_running_loop()
        loop.add_reader(self._near, self._carry_up)
        loop.add_reader(self._far, self._carry_down)
        self._server = await asyncio.start_server(self._carry_stream, "127.0.0.1", 0)
        self.url = f"nats://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.stream_open.set()
        self.hang_up()
        self._server.close()
        for sock in self._near, self._far:
            asyncio.get_running_loop().remove_reader(sock)
            sock.close()

    def _carry_up(self):
        datagram, self.client_address = self._near.recvfrom(65536)
        self.sent.append(Frame.decode(datagram))
        if not self.loses(self.sent[-1]):
            self._far.sendto(datagram, ("127.0.0.1", self._broker_udp_port))

    def _carry_down(self):
        datagram = self._far.recv(65536)
        frame = Frame.decode(datagram)
        if not self.loses(frame):
            for copy in self.mangles(frame) if frame.kind == Kind.MSG else [frame]:
                self.forge(copy.encode())

    async def _carry_stream(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.broker.port)
        self._writers += [near_writer, far_writer]

        async def up():
            while data := await near_reader.read(65536):
                self.streamed += data
                far_writer.write(data)
            far_writer.close()

        async def down():
            while line := await far_reader.readline():
                await self.stream_open.wait()
                near_writer.write(self._redirect(line))
            near_writer.close()

        await asyncio.gather(up(), down(), return_exceptions=True)

    def _redirect(self, line):
        offer = re.match(rb'INFO .*"subduct_datagram": ?\{[^}]*"port": ?(\d+)', line)
        if not offer:
            return line
        self._broker_udp_port = int(offer[1])
        port = b"%d" % self._near.getsockname()[1]
        return line[: offer.start(1)] + port + line[offer.end(1) :]
