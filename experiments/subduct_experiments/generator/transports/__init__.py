"""The generator's compiled clients: NATS over TCP, and frames over UDP.

Start at ``transport``, which ``nats`` implements. Python opens each ``connection``, and the
compiled ``endpoint``, ``stream`` and ``datagram`` then carry the load.
"""
