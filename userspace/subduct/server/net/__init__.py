"""Sockets and what wraps them. ``listeners`` binds the daemon's ports and ``sockets`` accepts from
them. ``bridge/`` terminates TLS and WebSocket.
"""
