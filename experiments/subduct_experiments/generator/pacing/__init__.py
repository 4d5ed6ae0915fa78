"""Decides when the generator publishes, reads and changes subscriptions.

Start at ``load``, whose inner loops are compiled in ``pacer``.
"""
