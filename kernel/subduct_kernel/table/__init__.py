"""Compiles sessions, subscriptions and permissions into the entries of the kernel's table. Nothing
here does I/O or needs root. Start at ``interest``, which feeds ``compiler``."""
