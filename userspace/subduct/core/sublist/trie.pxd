# The subject trie: the truth about who gets what. It does no I/O and takes no lock. Many threads
# may match at once, each with its own walker, while none inserts or removes.

from libc.stdint cimport uint32_t, uint64_t

from subduct.core.base.buffer cimport Buffer
from subduct.core.base.hash_table cimport HashLink, HashTable
from subduct.core.base.span cimport Span
from subduct.core.sublist.cache cimport Cache
from subduct.core.sublist.match cimport LargeGroups, Match
from subduct.core.sublist.subscription cimport Subscription

cdef enum:
    MAX_TOKENS = 2048  # in a subscription. A walk recurses once for each.


cdef struct Node:
    HashLink edge
    Node* parent
    Node* star  # the child for `*`
    Node* tail  # the child for `>`
    Subscription* subscriptions
    Match* match  # of this node alone, which is all that most subjects reach; built on demand
    LargeGroups* large_groups  # NULL unless it has many subscriptions, and queue members among them
    uint64_t version  # of its matches; never the same twice in one trie
    uint32_t children
    uint32_t token_size
    # The token follows.


cdef struct Trie:  # All zeros, with a seed, is an empty trie. Each account has a root of its own.
    HashTable edges  # every node but the roots, by its parent and its token
    uint64_t last_version
    uint64_t seed


cdef struct Walker:
    Buffer reached  # the nodes that the current walk has found
    Cache unions  # the matches of several nodes together, by their versions


cdef void trie_insert(Trie* trie, Node* root, Subscription* subscription) noexcept nogil
cdef void trie_remove(Trie* trie, Subscription* subscription) noexcept nogil
cdef Match* trie_match(Trie* trie, Walker* walker, Node* root, Span subject) noexcept nogil
cdef Walker walker_new() noexcept nogil
cdef void walker_free(Walker* walker) noexcept nogil
