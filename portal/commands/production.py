import os
from typing import TYPE_CHECKING

import click

from portal.commands import processes, upgrades
from portal.commands.daemon import Monitoring, Process, end, fit_connections, monitored
from turnwell.errors import Refusal

if TYPE_CHECKING:
    from core.tasks.runner import PeriodicRunner
    from workloads.periodic.watcher import Watcher

SETTINGS = "portal.settings.production"
# With a lifeline each, two of every process fit in the 100 connections that PostgreSQL allows by default.
WEB_CONNECTIONS, SENDING_CONNECTIONS, WATCH_CONNECTIONS, SWEEP_CONNECTIONS = 20, 3, 3, 6


def start(connections: int | None = None) -> None:
    from django.db import connection

    processes.start_django(SETTINGS)
    if connections:
        fit_connections(connections)
    if not processes.is_migrated():
        raise Refusal("The database is empty, or from an earlier version. Run `turnwell migrate` first.")
    connection.close()


@click.command()
def migrate() -> None:
    """Create or upgrade the production database."""
    processes.start_django(SETTINGS)
    from portal.commands.upgrades import require_enforceable_allow_list

    upgrades.require_no_older_pods()
    require_enforceable_allow_list()
    processes.run_migrations()
    click.echo("The database is up to date.")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option(
    "--trusted-proxies",
    default="",
    metavar="LIST",
    help="Whose X-Forwarded-* headers to believe: address ranges or host names, with commas between. "
    "Default: TURNWELL_TRUSTED_PROXIES.",
)
@monitored
def serve(monitoring: Monitoring, host: str, port: int, trusted_proxies: str) -> None:
    """Serve the pages and the API in production."""
    if trusted_proxies:  # the settings must agree, since they decide whether an allow-list can be enforced
        os.environ["TURNWELL_TRUSTED_PROXIES"] = trusted_proxies
    start(connections=WEB_CONNECTIONS)
    from django.conf import settings

    from portal.monitoring import metrics
    from portal.monitoring.requests import Knocker

    listener, process = processes.listen(host, port), Process("web", monitoring)
    process.measure(metrics.REQUESTS, metrics.REQUEST_TIMES)

    def on_start() -> None:
        if monitoring.pulse_seconds:
            (knocker := Knocker(listener, monitoring.pulse_seconds)).start()
            process.health.progress.append(knocker.last_progress)
        process.announce(f"Serving on {host} port {port}.")

    processes.serve_web([listener], settings.TRUSTED_PROXIES, process.stopping, on_start=on_start)
    end()


@click.command()
@click.option("--threads", type=click.IntRange(1, 20), default=8, show_default=True)
@monitored
def worker(monitoring: Monitoring, threads: int) -> None:
    """Run a Celery worker in production."""
    start(connections=threads + SENDING_CONNECTIONS)
    import kubernetes.client.rest  # noqa: F401  or the first launch would wait for it

    from portal.monitoring import metrics
    from portal.server.celery_worker import Worker

    process, working = Process("worker", monitoring), Worker(threads, pulse_seconds=monitoring.pulse_seconds)
    process.measure(metrics.TASKS, metrics.TASK_FAILURES, metrics.BACKLOG)
    process.health.progress.append(working.last_progress)
    process.health.needs.append(working.lacks)
    processes.settle_in()
    working.start()
    process.announce(f"Working with {threads} threads.")
    while not process.stopping.wait(1):
        if not working.thread.is_alive():  # Celery has logged why
            end(1)
    working.stop()
    end()


@click.command()
@click.option("--no-sweep", is_flag=True, help="Leave the sweep to `turnwell sweep`.")
@monitored
def watch(monitoring: Monitoring, no_sweep: bool) -> None:
    """Watch the clusters and run the sweep in production."""
    start(connections=WATCH_CONNECTIONS + (0 if no_sweep else SWEEP_CONNECTIONS))
    process = Process("watcher", monitoring)
    _keep_up(process, "Watching.", _watcher(process), *([] if no_sweep else [_sweeper(process)]))


@click.command()
@monitored
def sweep(monitoring: Monitoring) -> None:
    """Run the periodic sweep in production."""
    start(connections=SWEEP_CONNECTIONS)
    process = Process("sweep", monitoring)
    _keep_up(process, "Sweeping.", _sweeper(process))


def _watcher(process: Process) -> "Watcher":
    from portal.monitoring import metrics
    from workloads.periodic.watcher import Watcher

    watcher = Watcher(process.lifeline)
    process.measure(metrics.Reading(lambda: metrics.of_watcher(watcher)))
    return watcher


def _sweeper(process: Process) -> "PeriodicRunner":
    from core.tasks.runner import PeriodicRunner
    from portal.monitoring import metrics
    from portal.monitoring.site import EVERY, Site
    from portal.server.periodic_tasks import PERIODIC_TASKS

    site = Site()
    sweeper = PeriodicRunner(
        [*PERIODIC_TASKS, *([(site.measure_site, EVERY)] if process.listener else [])], process.lifeline
    )
    process.measure(metrics.Reading(lambda: metrics.of_sweeper(sweeper)))
    process.measure(metrics.Reading(lambda: site.recent() if sweeper.leads() else []))
    return sweeper


def _keep_up(process: Process, line: str, *parts: "Watcher | PeriodicRunner") -> None:
    processes.settle_in()
    for part in parts:
        part.start()
        process.health.progress.append(part.last_progress)
    process.announce(line)
    while not process.stopping.wait(1):  # a signal does not always wake this thread, which alone can handle it
        pass
    for part in parts:
        part.stop()
    end()


@click.command("sign-in-link")
@click.argument("email")
@click.option("--administrator", is_flag=True, help="First make this person an administrator.")
def sign_in_link(email: str, administrator: bool) -> None:
    """Print a one-time sign-in link for a person, in production."""
    start()
    from tenants.auth.principal import Principal
    from tenants.auth.roles import ADMINISTRATOR
    from tenants.models import Account
    from tenants.services.members import grant_role
    from tenants.services.tokens import create_sign_in_link
    from tenants.specs.accounts import GrantSpec

    system = Principal.system()
    if administrator:
        grant_role(system, GrantSpec.parse({"email": email, "role": ADMINISTRATOR.name}))
    person = Account.objects.people().called(email).first()
    if not person:
        raise Refusal(f"Nobody has the address {email}. Give them a role first, or add --administrator.")
    click.echo(create_sign_in_link(system, person))


@click.command("clear-allow-list")
def clear_allow_list() -> None:
    """Let every address reach the production portal again."""
    start()
    from tenants.auth.principal import Principal
    from tenants.services.access import save_access
    from tenants.specs.accounts import AccessSpec

    save_access(Principal.system(), AccessSpec(allow=[]))
    click.echo("Every address can reach the portal. Set the ranges again under Security.")


@click.command("rotate-keys")
def rotate_keys() -> None:
    """Encrypt every stored secret with the first of TURNWELL_ENCRYPTION_KEYS."""
    start()
    from tenants.auth.principal import Principal
    from tenants.services.secrets import reencrypt

    click.echo(f"Secrets under the first key now: {reencrypt(Principal.system())}. The other keys can go.")


COMMANDS = [migrate, serve, worker, watch, sweep, sign_in_link, clear_allow_list, rotate_keys]
