import os
import shlex
import shutil
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import click

from portal.commands import processes
from portal.demo.folder import claim, default_folder
from turnwell.cli.files import FILE, read_file
from turnwell.errors import Refusal

SHUTDOWN_GRACE = 30  # seconds for programs to save, which is a pool's default grace period


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="Where to keep the demo's data.")
@click.option("--site", type=FILE, help="A site file to apply, in place of the example organisation.")
@click.option("--kubeconfig", type=click.Path(exists=True, dir_okay=False), help="Run work on this cluster.")
@click.option("--still", is_flag=True, help="Make no example history, and run no example workloads.")
def demo(port: int, data: Path | None, site: str | None, kubeconfig: str | None, still: bool) -> None:
    """Run the whole portal in one process, on this machine only."""
    document = read_file(site) if site else None
    data = (data or default_folder()).resolve()
    server = _server_in(kubeconfig := os.path.abspath(kubeconfig)) if kubeconfig else ""
    facing = _address_facing(server) if server and not os.environ.get("TURNWELL_CALLBACK_URL") else ""
    claim(data)
    listeners = [processes.listen("127.0.0.1", port)]
    port = listeners[0].getsockname()[1]
    listeners += [processes.listen(facing, port)] if facing else []
    os.environ["_TURNWELL_DEMO_FACING"] = facing
    os.environ["_TURNWELL_DEMO_DATA"] = str(data)
    os.environ["_TURNWELL_DEMO_PORT"] = str(port)
    os.environ["_TURNWELL_DEMO_KUBECONFIG"] = kubeconfig or ""
    umask = os.umask(0o077)  # SQLite's other files take their mode from the first
    processes.start_django("portal.settings.demo")
    os.umask(umask)

    from django.conf import settings
    from django.db import connection

    from core.tasks.runner import PeriodicRunner
    from portal.demo import load_generator, organisation
    from portal.demo.history import has_example_history
    from portal.server.celery_worker import Worker
    from portal.server.periodic_tasks import PERIODIC_TASKS
    from workloads.lifecycle.dispatch import local_backend
    from workloads.periodic.watcher import Watcher

    organisation.refuse_production_database()
    processes.run_migrations()
    link = organisation.furnish(document, with_history=not still)
    Worker(threads=4).start()
    is_alive = settings.LOCAL_BACKEND and not (still or site) and has_example_history()
    examples = [(load_generator.DemoLoadGenerator().keep_examples_going, load_generator.EVERY)] if is_alive else []
    watcher, sweeper = Watcher(), PeriodicRunner([*PERIODIC_TASKS, *examples])
    watcher.start()
    sweeper.start()
    watcher.wait_for_first_contact(seconds=5)
    connection.close()

    runs_on = f"the cluster in {kubeconfig}" if kubeconfig else "this machine, as you, with no isolation"
    if facing:
        runs_on += f". They report to {settings.CALLBACK_URL}, where nothing else is served"
    if is_alive:
        runs_on += ". A few small examples run by themselves, which --still turns off"
    click.echo(
        f"Turnwell is running at {settings.PUBLIC_URL}. Workloads run on {runs_on}.\n\n"
        f"Sign in with this link, which works once:\n\n    {link}\n\n"
        f"For the command line:\n\n"
        f"    {_program()} login {settings.PUBLIC_URL} --token-file {shlex.quote(str(data / 'admin.token'))}\n\n"
        "Ctrl-C stops it."
    )
    sys.stdout.flush()

    def wind_down() -> None:
        sweeper.stop()
        watcher.stop()
        if settings.LOCAL_BACKEND:  # while their last checkpoints can still be taken
            local_backend().shut_down(SHUTDOWN_GRACE, settings.UPLOAD_TIMEOUT)

    processes.serve_web(listeners, first_of_all=wind_down)
    # Worker threads may be in a call to the cluster. Every task is safe to cut short, so none is waited for.
    os._exit(0)


def _program() -> str:
    return "turnwell" if shutil.which("turnwell") == sys.argv[0] else shlex.quote(sys.argv[0])


def _address_facing(server: str) -> str:
    """This machine's own, on the way to a cluster in a private network. Connecting by UDP sends nothing."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((urlsplit(server).hostname, 443))
        ends = [ip_address(end[0]) for end in (probe.getsockname(), probe.getpeername())]
        return str(ends[0]) if all(end.is_private and not end.is_loopback for end in ends) else ""
    return ""


def _server_in(path: str) -> str:
    from workloads.backends.kubernetes.api import load_configuration

    try:
        return load_configuration(path).host
    except Exception as error:
        # Other errors can quote the file, and so its secrets.
        cause = f" {error}" if type(error).__name__ == "ConfigException" else ""
        raise Refusal(f"{path} is not a kubeconfig with a usable current context.{cause}") from None
