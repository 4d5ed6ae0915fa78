"""Cluster mode: a full mesh of routes, in nats-server's protocol. The core carries the messages.
Start at ``membership.py``, which decides which routes there are.
"""
