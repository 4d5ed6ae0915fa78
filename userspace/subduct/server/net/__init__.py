"""Sockets and what wraps them. ``listeners`` binds the daemon's ports and ``sockets`` accepts from
them. A ``channel`` takes a connection through its TLS and WebSocket handshakes.
"""
