"""The subscription list, which says what a subject matches: a trie behind two caches.

sublist.pxd has insert, remove and match, and match.pxd is the answer. None looks into a connection.
"""
