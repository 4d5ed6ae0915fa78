"""Kernel offload: ``table`` compiles subscriptions, ``loader`` puts the result and the BPF programs
into the kernel, and ``offload`` joins the two for the daemon. Start reading at ``offload``."""
