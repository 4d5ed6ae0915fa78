"""What all workers share: the sublist, and the three parties that must hear when it changes.

Those are the control plane (event_queue), the other nodes (route_interest) and the kernel
(offload). router.pyx joins them.
"""
