"""The compiled core: all that is done once for each message, without the GIL.

Its folders, lowest first, are base, protocol, sublist and auth, router, shard, broker, control, io
and testing. To follow a PUB, read io/uring_sockets.pyx, and then input.pyx, publish.pyx and
delivery.pyx in broker/. The Python modules here are the values that the control plane and the core
exchange.
"""
