"""Subduct: a NATS broker on io_uring that pushes its routing into XDP and TC."""

__version__ = "0.2.0"
# Clients choose features by the version in INFO, so it names the nats-server whose core we match.
NATS_VERSION = "2.9.10"
CLIENT_LANG = "python-subduct"  # In CONNECT. By this the broker knows our own client.
