"""Byte strings, queues, a hash table, locks and C declarations. Nothing here parses NATS."""
