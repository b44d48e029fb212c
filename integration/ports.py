"""Loopback ports for servers that must be told their port before they start."""

import socket
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """Linux hands it to no other test, even while its server is down, but lets the server bind."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
