"""The datagram leg. ``sessions`` opens each client's UDP session, and ``offloader`` keeps the
kernel's table in step with the sessions and subscriptions.
"""
