"""Test hosts, which are network namespaces joined by veth pairs. Start at ``topology``."""
