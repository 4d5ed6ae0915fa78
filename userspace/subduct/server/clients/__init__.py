"""A client's life. ``accept`` takes its connection through any TLS or WebSocket handshake, and
``lifecycle`` hands it to the core, answers its CONNECT and closes it.
"""
