"""The relays, which copy each message to every subscriber with no routing.

They show the limit that a broker could reach through the same sockets (start at ``__main__``), and
by going round the kernel's network stack (start at ``af_xdp``).
"""
