"""Getting inside a running workload, and looking at its namespace."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from turnwell import channels
from turnwell.cli.following import path_of
from turnwell.cli.output import say
from turnwell.cli.workloads import LAUNCHER, Member, id_argument
from turnwell.connection import Connection, Unreachable, path_to
from turnwell.errors import Refusal
from turnwell.private_files import write_private

_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"]
_TICKET_KEPT_FOR = 30  # seconds

worker_option = click.option(
    "--worker", type=Member(LAUNCHER), help="A worker's number, or launcher. Default: the launcher, or worker 0."
)


@contextmanager
def _stream(portal: Connection, ticket: str) -> Iterator[Any]:
    import httpx
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import connect

    address = "ws" + portal.url[len("http") :] + channels.ROUTE
    tls: dict[str, Any] = {"ssl": httpx.create_ssl_context()} if address.startswith("wss:") else {}
    try:
        stream = connect(address, additional_headers={"Authorization": f"Bearer {ticket}"}, ping_timeout=None, **tls)
    except (OSError, WebSocketException) as error:
        raise Unreachable(
            f"No websocket could be opened to {portal.url}: {error}. A proxy may be in the way."
        ) from None
    with stream:
        yield stream


def _pump(stream: Any, read: Any) -> None:
    """In the background, sends what `read` gives, and then the end of the input."""
    from websockets.exceptions import ConnectionClosed

    def run() -> None:
        with suppress(ConnectionClosed):
            with suppress(OSError):
                while data := read(channels.CHUNK):
                    stream.send(channels.INPUT + data)
            stream.send(channels.INPUT)

    threading.Thread(target=run, daemon=True).start()


def _until_result(stream: Any, sinks: dict[bytes, Any]) -> dict[str, Any]:
    from websockets.exceptions import ConnectionClosed

    with suppress(ConnectionClosed):
        for message in stream:
            if message[:1] == channels.RESULT:
                if "error" in (result := json.loads(message[1:])):
                    raise Refusal(result["error"])
                return result
            sinks[message[:1]](message[1:])
    raise Unreachable("The connection to the portal broke.")


def _writer(file: Any) -> Any:
    return lambda data: (file.buffer.write(data), file.buffer.flush())


@contextmanager
def _raw_terminal(stream: Any) -> Iterator[None]:
    import termios
    import tty

    def tell_size(*_: object) -> None:
        columns, rows = shutil.get_terminal_size()
        message = channels.RESIZE + json.dumps({"columns": columns, "rows": rows}).encode()
        threading.Thread(target=stream.send, args=[message], daemon=True).start()  # a handler must not wait for a lock

    before = termios.tcgetattr(sys.stdin)
    signal.signal(signal.SIGWINCH, tell_size)
    tell_size()
    try:
        tty.setraw(sys.stdin, termios.TCSANOW)
        yield
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


@click.command("exec")
@id_argument
@click.argument("command", nargs=-1)
@worker_option
def execute(workload_id: str, command: tuple[str, ...], worker: str | None) -> None:
    """Run a command, or a shell, inside a running workload, and exit with its status.

    Put -- before a command that has options.
    """
    portal = Connection.configured()
    ticket = portal.call("POST", path_of(workload_id, "exec"), {"worker": worker})["ticket"]
    on_terminal = os.name == "posix" and sys.stdin.isatty() and sys.stdout.isatty()
    with _stream(portal, ticket) as stream, ExitStack() as terminal:
        argv = ["env", f"TERM={os.environ.get('TERM', 'xterm')}"] * on_terminal + list(command or _SHELL)
        stream.send(channels.START + json.dumps({"command": argv, "tty": on_terminal}).encode())
        if on_terminal:
            terminal.enter_context(_raw_terminal(stream))
        _pump(stream, lambda size: os.read(0, size))
        result = _until_result(stream, {channels.OUTPUT: _writer(sys.stdout), channels.ERRORS: _writer(sys.stderr)})
    sys.exit(result["exit_code"])


@click.command("port-forward")
@id_argument
@click.argument("ports", metavar="[LOCAL:]PORT")
@worker_option
def port_forward(workload_id: str, ports: str, worker: str | None) -> None:
    """Reach a port of a running workload on this machine's loopback. A LOCAL of 0 takes a free one."""
    if not (found := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", ports)) or int(found[1] or found[2]) > 65535:
        raise click.BadParameter("Write it like 6006, or 16006:6006.", param_hint="[LOCAL:]PORT")
    portal, local, asked = Connection.configured(), int(found[1] or found[2]), {"worker": worker, "port": found[2]}

    def new_ticket() -> tuple[str, float]:
        return portal.call("POST", path_of(workload_id, "port-forward"), asked)["ticket"], time.monotonic()

    def carry(client: socket.socket, ticket: str) -> None:
        try:
            with client, suppress(OSError), _stream(portal, ticket) as stream:
                _pump(stream, client.recv)
                try:
                    _until_result(stream, {channels.OUTPUT: client.sendall})
                finally:
                    client.shutdown(socket.SHUT_RDWR)
        except Refusal as refusal:
            say(refusal.detail, aside=True)

    ticket, issued_at = new_ticket()
    try:
        listener = socket.create_server(("127.0.0.1", local))
    except OSError as error:
        raise Refusal(f"Port {local} cannot be used here: {os.strerror(error.errno or 0)}. Try 0:{found[2]}.") from None
    say(f"127.0.0.1:{listener.getsockname()[1]} leads to port {found[2]} of {workload_id}. Ctrl-C stops that.")
    with listener, suppress(KeyboardInterrupt):
        while True:
            client, _ = listener.accept()
            if time.monotonic() - issued_at > _TICKET_KEPT_FOR:
                ticket, issued_at = new_ticket()
            threading.Thread(target=carry, args=(client, ticket), daemon=True).start()


@click.command()
@click.argument("project")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@click.option("--cluster", help="Default: the project's first.")
@click.option("--expires-in", default="1h", show_default=True, help="From 10m to 12h.")
def kubeconfig(project: str, output: Path | None, **entry: str | None) -> None:
    """Make a kubeconfig with which kubectl can look at a project's pods, Jobs and events."""
    with Connection.configured().open("POST", path_to("projects", project, "kubeconfig"), entry, {}) as response:
        text = response.read().decode()
    if not output:
        click.echo(text, nl=False)
        return
    try:
        write_private(output, text)
    except OSError as error:
        raise Refusal(f"{output} cannot be written: {error.strerror}.") from None
    say(f"For {entry['expires_in']}: kubectl --kubeconfig {output} get pods")


COMMANDS = [execute, port_forward, kubeconfig]
