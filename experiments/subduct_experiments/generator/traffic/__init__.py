"""Mixed traffic, in which each message has its own subject, publisher and size.

``layout`` says who listens to what, and ``messages`` what is published. The ``clients`` carry both
over TCP or in frames, and the ``ledger`` checks each delivery. ``connect`` puts them together, so
start there. To the pacer they are one sender and one receiver.
"""
