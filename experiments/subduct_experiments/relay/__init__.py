"""The relay, which copies each message to every subscriber with no routing.

It shows the limit that a broker could reach through the same sockets. Start at ``__main__``.
"""
