"""The load generator: one spinning thread that acts as every publisher and every subscriber.

``pacing`` decides when to send and read, ``transports`` moves the bytes, and ``recording`` counts
and times the deliveries. Start at ``pacing.load``.
"""
