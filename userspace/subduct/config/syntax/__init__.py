"""The file format, whatever the keys mean. ``parser`` makes a tree of nodes from the text, and
``block``, ``values`` and ``addresses`` read typed values out of that tree.
"""
