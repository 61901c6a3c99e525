"""Serves the preStop hook of the program's container. The kubelet sends its SIGTERM only once the hook is answered.

By answering late, the agent can stop the program in its own way, in any image. Without an agent the hook fails at once.
"""

import socket
from contextlib import suppress

HOOK_PORT = 18477


def listen() -> socket.socket | None:
    """A request waits in the socket's backlog until `answer_requests` begins."""
    with suppress(OSError):
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", HOOK_PORT), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", HOOK_PORT))
    return None


def answer_requests(server: socket.socket) -> None:
    while True:
        with suppress(OSError), server.accept()[0] as connection:
            connection.settimeout(1)
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
