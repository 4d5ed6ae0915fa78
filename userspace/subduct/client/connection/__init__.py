"""The client's sockets, on asyncio.

Start at ``connection``, which joins a ``stream`` and an optional ``udp`` leg. ``connector`` opens
a connection, ``health`` checks it, and ``reconnector`` replaces it.
"""
