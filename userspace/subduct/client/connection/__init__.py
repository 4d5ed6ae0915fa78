"""The client's sockets, and the policy that keeps them connected.

Start at ``connection``, which joins a ``stream``, an optional ``udp`` leg and the ``outbox`` that
writes to them. ``connector`` opens a connection, ``health`` checks it, and ``reconnector`` replaces
it. The ``sockets`` are compiled, and any ``Poller`` can serve them.
"""
