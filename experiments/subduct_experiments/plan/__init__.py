"""A plan: its TOML file, its variants, workloads and hosts, and the runs that they make.

Start at ``reader``. Each kind of table has one module, with its dataclass and its keys.
"""
