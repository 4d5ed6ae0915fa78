"""The laboratory, which measures brokers. Start reading at ``runner.bench``.

``cli`` and ``lab`` read a ``plan`` and give it to the ``runner``. For each run, the runner builds a
``testbed`` and sets up its ``hosts``: the broker through its driver, and the clients in the
``generator``. It reads the ``meters`` around the load, and adds the figures to the ``store``.

``capture`` records a ``trace`` of a real server's traffic, which the generator can replay.
"""
