"""What each key means. Each block of the file has a module, which lists the block's ``KEYS`` and
reads them into settings. Start at ``top_level.py``.
"""
