"""What the broker does with a client's bytes and frames, on one worker.

A PUB is read in input.pyx, matched in publish.pyx and written out in delivery.pyx. It takes a side
path for a queue group (queue_groups), another worker (handoff), another node (routes) or a datagram
client (frames). Frames from clients come in through datagram.pyx.
"""
