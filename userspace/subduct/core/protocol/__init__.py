"""The wire formats: NATS operations in and out, and datagram frames. No I/O and no worker state."""
