"""The rules of the datagram leg, with no I/O and no asyncio (docs/reference/reliability.md).

Start at ``endpoint``. It publishes through ``history``, and takes in reliable frames through
``reassembler`` and others through ``sequences``. The socket is in ``connection.udp``.
"""
