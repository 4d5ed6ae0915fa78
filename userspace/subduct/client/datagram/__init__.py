"""The rules of the datagram leg, with no I/O and no asyncio (docs/reference/frame.md).

``framing`` makes and reads frames, and ``sequences`` checks their numbers. The socket is in
``connection.udp``.
"""
