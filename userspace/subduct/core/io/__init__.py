"""The two engines, io_uring and epoll, which send and receive, and do nothing else.

Bytes pass between a socket and its connection only through transport.pxd.
"""
