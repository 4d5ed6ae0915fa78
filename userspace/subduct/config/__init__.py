"""Turns the command line and the configuration file into ``Settings``. Start at ``load.py``.

To add a key:

1. Give it a field, with a default, in ``settings.py``.
2. In the module of its block under ``keys/``, list it in ``KEYS`` and read it into that field. A
   key that nats-server does not have goes in ``keys/subduct_block.py``.
3. If it is to have a flag, add a row to ``GROUPS`` in ``flags.py``.
4. If a running daemon cannot change it, add it to ``NOT_RELOADABLE`` in ``checks.py``.
5. Describe it in docs/reference/configuration.md.
"""
