"""What every part of the server uses: the log, threads, the JSON lines of the protocol, and
``ServerInfo``, which holds the server's identity and its current settings.
"""
