"""Compiles subscriptions, permissions and sessions into what the BPF programs read. Nothing here
makes a BPF call or needs root. Start at ``trie``."""
