"""The addresses of a connection whose descriptor belongs to a worker."""

import socket

import pytest

from subduct.server.net.sockets import Endpoints


def test_a_descriptor_that_another_kind_of_socket_has_taken_counts_as_ended():
    one, other = socket.socketpair()
    with one, other:
        with pytest.raises(OSError, match="not connected"):
            Endpoints.of(one.fileno())
        assert one.send(b"still open")
