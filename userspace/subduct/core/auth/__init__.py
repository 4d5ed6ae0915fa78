"""Compiled permissions: what a user may publish, subscribe to and reply to."""
