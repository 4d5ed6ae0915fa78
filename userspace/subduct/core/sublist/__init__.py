"""The subscription list, which says what a subject matches: a trie behind two caches.

sublist.pxd is the whole interface: insert, remove and match. It knows nothing of connections.
"""
