"""What the laboratory needs of the operating system: processes, signals, temporary folders, a few
system calls, and a description of the host and its code.

Nothing here knows of plans or runs. ``process`` is the main module.
"""
