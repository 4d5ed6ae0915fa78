"""The system account: this node's events, and its answers to requests. Start at ``service.py``."""
