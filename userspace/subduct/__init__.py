"""Subduct: a NATS broker on io_uring that pushes its routing into XDP and TC."""

__version__ = "0.2.0"
CLIENT_LANG = "python-subduct"  # In CONNECT. By this the broker knows our own client.
