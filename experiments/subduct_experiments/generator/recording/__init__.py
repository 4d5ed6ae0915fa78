"""Counts and times deliveries. Start at ``deliveries``, which feeds ``latency``.

``outcome`` is the summary that leaves the generator.
"""
