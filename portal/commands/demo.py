import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from portal.commands import processes
from portal.demo.folder import claim, default_folder
from turnwell.cli.files import FILE, read_file
from turnwell.errors import Refusal

SHUTDOWN_GRACE = 3


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="Where to keep the demo's data.")
@click.option("--site", type=FILE, help="A site file to apply, in place of the example organisation.")
@click.option("--kubeconfig", type=click.Path(exists=True, dir_okay=False), help="Run work on this cluster.")
def demo(port: int, data: Path | None, site: str | None, kubeconfig: str | None) -> None:
    """Run the whole portal in one process, on this machine only."""
    document = read_file(site) if site else None
    data = (data or default_folder()).resolve()
    if kubeconfig:
        _check_kubeconfig(kubeconfig := os.path.abspath(kubeconfig))
    claim(data)
    listener = processes.listen("127.0.0.1", port)
    os.environ["_TURNWELL_DEMO_DATA"] = str(data)
    os.environ["_TURNWELL_DEMO_PORT"] = str(listener.getsockname()[1])
    os.environ["_TURNWELL_DEMO_KUBECONFIG"] = kubeconfig or ""
    umask = os.umask(0o077)  # SQLite's other files take their mode from the first
    processes.start_django("portal.settings.demo")
    os.umask(umask)

    from django.conf import settings
    from django.db import connection

    from portal.demo import organisation
    from workloads.running.dispatch import local_backend
    from workloads.running.watcher import Watcher

    organisation.refuse_production_database()
    processes.run_migrations()
    link = organisation.furnish(document)
    processes.start_embedded_worker(threads=4)
    watcher = Watcher()
    watcher.start()
    watcher.await_first_word(seconds=5)
    connection.close()

    runs_on = f"the cluster in {kubeconfig}" if kubeconfig else "this machine, as you, with no isolation"
    click.echo(
        f"Turnwell is running at {settings.PUBLIC_URL}. Workloads run on {runs_on}.\n\n"
        f"Sign in with this link, which works once:\n\n    {link}\n\n"
        f"For the command line:\n\n"
        f"    {_program()} login {settings.PUBLIC_URL} --token-file {shlex.quote(str(data / 'admin.token'))}\n\n"
        "Ctrl-C stops it."
    )
    sys.stdout.flush()
    processes.serve_web(listener)
    watcher.stop()
    if settings.LOCAL_BACKEND:
        local_backend().shut_down(SHUTDOWN_GRACE)
    # Worker threads may be in a call to the cluster. Every task is safe to cut short, so none is waited for.
    os._exit(0)


def _program() -> str:
    return "turnwell" if shutil.which("turnwell") == sys.argv[0] else shlex.quote(sys.argv[0])


def _check_kubeconfig(path: str) -> None:
    from workloads.backends.kubernetes.api import load_configuration

    try:
        load_configuration(path)
    except Exception as error:
        # Other errors can quote the file, and so its secrets.
        cause = f" {error}" if type(error).__name__ == "ConfigException" else ""
        raise Refusal(f"{path} is not a kubeconfig with a usable current context.{cause}") from None
