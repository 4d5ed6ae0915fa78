"""The client's side of core NATS, with no I/O and no asyncio.

``parser`` turns a server's bytes into messages, and ``dispatch`` puts each in its subscription's
``pending`` queue; start there. ``settings``, ``servers``, ``login`` and ``handshake`` decide where
and how to connect.
"""
