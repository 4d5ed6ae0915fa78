"""Accepts connections in batches, since a storm repeats this for each."""

from libc.errno cimport EAGAIN, ECONNABORTED, ECONNRESET, EINTR, EPROTO, errno
from libc.stdint cimport uint16_t, uint8_t

import os


cdef extern from "<arpa/inet.h>" nogil:
    enum:
        AF_INET
        AF_INET6
        INET6_ADDRSTRLEN
        SOCK_CLOEXEC
        SOCK_NONBLOCK

    ctypedef unsigned socklen_t
    struct sockaddr
    struct in_addr:
        pass
    struct in6_addr:
        uint8_t s6_addr[16]
    struct sockaddr_in:
        in_addr sin_addr
    struct sockaddr_in6:  # Its family and its port lie where those of IPv4 do.
        uint16_t sin6_family
        uint16_t sin6_port
        in6_addr sin6_addr

    int accept4(int listener, sockaddr* peer, socklen_t* size, int flags)
    const char* inet_ntop(int family, const void* address, char* text, socklen_t room)
    uint16_t ntohs(uint16_t number)
    bint IN6_IS_ADDR_V4MAPPED(const in6_addr* address)


cdef tuple describe(int fd, const sockaddr_in6* peer):
    cdef char[INET6_ADDRSTRLEN] text
    if peer.sin6_family == AF_INET:
        inet_ntop(AF_INET, &(<const sockaddr_in*>peer).sin_addr, text, sizeof(text))
    elif peer.sin6_family != AF_INET6:
        return fd, "", 0
    elif IN6_IS_ADDR_V4MAPPED(&peer.sin6_addr):
        inet_ntop(AF_INET, peer.sin6_addr.s6_addr + 12, text, sizeof(text))
    else:
        inet_ntop(AF_INET6, &peer.sin6_addr, text, sizeof(text))
    return fd, text.decode(), ntohs(peer.sin6_port)


def accept_some(int listener, int limit):
    cdef sockaddr_in6 peer
    cdef socklen_t size
    cdef int fd, error
    accepted = []
    for _ in range(limit):
        size = sizeof(peer)
        fd = accept4(listener, <sockaddr*>&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC)
        error = errno
        if fd >= 0:
            accepted.append(describe(fd, &peer))
        elif error in (ECONNABORTED, ECONNRESET, EINTR, EPROTO):  # It concerns only that one.
            continue
        elif error == EAGAIN or accepted:
            break
        else:
            raise OSError(error, os.strerror(error))
    return accepted
