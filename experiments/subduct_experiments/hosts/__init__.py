"""The two sides of a run: the broker in ``server``, and a group of clients in ``group``.

Each side runs either in the bench's own process or in an ``agent`` on its host. ``remote`` offers
an agent's side under the same methods.
"""
