"""Drivers for the brokers that do not speak NATS, each through its Python client library."""
