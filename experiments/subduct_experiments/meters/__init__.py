"""Measures what a run costs: CPU time, memory, system calls and the broker's own counters.

Start at ``costs``.
"""
