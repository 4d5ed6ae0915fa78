"""The client's side of core NATS, with no I/O and no asyncio.

``operations`` turns bytes into events and back; start there. ``settings``, ``servers``, ``login``
and ``handshake`` decide where and how to connect.
"""
