"""Carries out plans. Start at ``bench``.

For each run, ``placement`` finds or sets up a ``deployment``. That returns a ``measurement``, and
``records`` turns it into the store's rows. ``search``, ``memory`` and ``core_only`` are the kinds
of run that have a procedure of their own.
"""
