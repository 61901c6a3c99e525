"""Exec and port-forward, over the API server's websockets. Each message starts with the number of its channel."""

import asyncio
import json
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import urllib3
from websockets import exceptions
from websockets.asyncio import client as async_client

from turnwell import dialling
from workloads.backends.kubernetes.api import READ_TIMEOUT, Json, KubernetesApi, error_for, message_in, plainly
from workloads.backends.kubernetes.names import object_path
from workloads.backends.protocol import STDERR, STDOUT, Unreachable

CHUNK = 64 * 1024
_STDIN, _STATUS, _RESIZE, _CLOSE = b"\x00", 3, b"\x04", b"\xff"
_pumps: set[asyncio.Task[None]] = set()  # the loop itself keeps no task alive


class Exec:
    """A `Session` in a container."""

    def __init__(
        self, api: KubernetesApi, pod: Json, container: str, argv: Sequence[str], *, tty: bool = False
    ) -> None:
        self.exit_code: int | None = None
        query = {"container": container, "command": argv, "stdin": 1, "stdout": 1, "tty" if tty else "stderr": 1}
        address, options = _dialling(api, f"{object_path('pods', pod)}/exec?{urlencode(query, doseq=True)}", "v5")
        with _as_backend_errors():
            self.socket = dialling.connect(address, **options)

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            self._send(_STDIN + data[start : start + CHUNK])

    def end_input(self) -> None:
        with suppress(BrokenPipeError):
            self._send(_CLOSE + _STDIN)

    def resize(self, columns: int, rows: int) -> None:
        with suppress(BrokenPipeError):
            self._send(_RESIZE + json.dumps({"Width": columns, "Height": rows}).encode())

    def output(self) -> Iterator[tuple[int, bytes]]:
        with suppress(exceptions.ConnectionClosed):
            while True:
                message = self.socket.recv(decode=False)
                if message[1:] and message[0] in (STDOUT, STDERR):
                    yield message[0], message[1:]
                elif message[1:] and message[0] == _STATUS:
                    status = json.loads(message[1:])
                    causes = status.get("details", {}).get("causes") or []
                    codes = [int(cause["message"]) for cause in causes if cause.get("reason") == "ExitCode"]
                    self.exit_code = 0 if status.get("status") == "Success" else codes[0] if codes else 126
                    if self.exit_code and not codes:  # the runtime's own layers come first, and the cause last
                        cause = status.get("message", "").rpartition("process: ")[2].removesuffix(": unknown")
                        yield STDERR, f"{cause}\n".encode()
                    return

    def close(self) -> None:
        self.socket.close()

    def _send(self, message: bytes) -> None:
        try:
            self.socket.send(message)
        except exceptions.ConnectionClosed:
            raise BrokenPipeError from None


async def forward(api: KubernetesApi, pod: Json, port: int) -> socket.socket:
    """One end of a socket pair. The other is joined to the port until either side closes."""
    path = f"{object_path('pods', pod)}/portforward?ports={port}"
    address, options = await asyncio.to_thread(_dialling, api, path, "v4")
    with _as_backend_errors():
        remote = await async_client.connect(address, **options)
    near, far = socket.socketpair()
    _pumps.add(pump := asyncio.create_task(_join(far, remote)))
    pump.add_done_callback(_pumps.discard)
    return near


async def _join(local: socket.socket, remote: async_client.ClientConnection) -> None:
    loop = asyncio.get_running_loop()
    local.setblocking(False)

    async def outwards() -> None:
        with suppress(OSError, exceptions.ConnectionClosed):
            while data := await loop.sock_recv(local, CHUNK):
                await remote.send(b"\x00" + data)
        await remote.close()

    sending, greeted = asyncio.create_task(outwards()), set()
    try:
        with suppress(OSError, exceptions.ConnectionClosed):
            while True:
                message = await remote.recv(decode=False)
                channel, data = message[0], message[1:]
                if channel not in greeted:  # each of the two, data and errors, first repeats the port
                    greeted.add(channel)
                    data = data[2:]
                if channel and data:
                    break
                await loop.sock_sendall(local, data)
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
        local.close()
        remote.transport.abort()


def _dialling(api: KubernetesApi, path: str, version: str) -> tuple[str, dict[str, Any]]:
    configuration, connections, headers = api.credentials()
    options = {
        "additional_headers": headers,
        "subprotocols": [f"{version}.channel.k8s.io"],
        "proxy": configuration.proxy if isinstance(connections, urllib3.ProxyManager) else None,
        "user_agent_header": "turnwell",
        "compression": None,
        "open_timeout": 2 * READ_TIMEOUT,
        "close_timeout": 1,
        "ping_timeout": None,  # an answer waits behind output that nobody is reading yet
    }
    if configuration.host.startswith("https:"):
        options["ssl"] = _tls(configuration)
        options |= {"server_hostname": configuration.tls_server_name} if configuration.tls_server_name else {}
    return "ws" + configuration.host.removeprefix("http") + path, options


@lru_cache(maxsize=32)
def _tls(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context


@contextmanager
def _as_backend_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.InvalidStatus as refusal:
        raise error_for(refusal.response.status_code, message_in(bytes(refusal.response.body))) from None
    except (OSError, exceptions.WebSocketException) as error:
        raise Unreachable(plainly(error)) from error
