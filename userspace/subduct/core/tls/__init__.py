"""TLS through OpenSSL's C API, with no I/O. Python makes a ``context`` and takes a ``session``
through its handshake. A worker then takes the session over.
"""
