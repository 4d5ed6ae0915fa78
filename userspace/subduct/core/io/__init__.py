"""The two engines, io_uring and epoll, which do all of the core's I/O and nothing else.

Both reach a connection only through transport.pxd, and end each turn with turn.pxd.
"""
