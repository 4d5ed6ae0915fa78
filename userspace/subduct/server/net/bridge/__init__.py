"""Terminates TLS and WebSocket on a thread of its own. The core gets one end of a socket pair, and
sees a plain stream. Start at ``bridge.py``; a ``Tunnel`` carries one connection.
"""

from subduct.server.net.bridge.bridge import Bridge
from subduct.server.net.bridge.layer import HandshakeError

__all__ = ["Bridge", "HandshakeError"]
