"""The event feed, webhooks and notifications."""

import json
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import click

from turnwell.cli import nouns
from turnwell.cli.options import first, limit_option, where_options
from turnwell.cli.output import json_option, local_time, place_of, print_json, print_rows, say
from turnwell.cli.portal import client

_PATIENCE = 30  # seconds for a delivery's first try


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Print them as they happen, from now on or from --cursor.")
@click.option("--cursor", help="Start where an earlier call has stopped.")
@click.option("--type", help="Such as workload.failed, or workload for all of that kind. Commas separate several.")
@where_options
@click.option("--workload", metavar="ID")
@click.option("--experiment", metavar="ID")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one event to a line.")
def events(follow: bool, cursor: str | None, as_json: bool, **filters: str | None) -> None:
    """Show what has happened, the oldest first."""
    portal = client()
    feed = portal.events.follow(cursor or "now", **filters) if follow else portal.events.list(cursor, **filters)
    with suppress(KeyboardInterrupt):
        for event in feed:
            if as_json:
                click.echo(json.dumps(event.to_dict()))
            else:
                say(f"{local_time(event['timestamp'])}  {event.type:<22}  {event.data['detail']}")
    if feed.cursor:
        say(f"To go on from here: --cursor {feed.cursor}", aside=True)


@click.group()
def webhook() -> None:
    """Send events to an address of yours."""


nouns.add_commands(
    webhook,
    "webhook",
    "webhooks",
    {
        "IN": place_of,
        "EVENTS": lambda row: " ".join(row["events"]) or "all",
        "URL": "url",
        "STATE": lambda row: (row["error"] or "active") if row["active"] else "off",
    },
)


@webhook.command()
@click.argument("name")
@json_option
def test(name: str, as_json: bool) -> None:
    """Send it a test event. Exit 1 unless that arrives."""
    webhooks = client().webhooks
    _report_first_try(webhooks, name, webhooks.test(name), as_json)


@webhook.command()
@click.argument("name")
@click.argument("delivery", metavar="ID")
@json_option
def redeliver(name: str, delivery: str, as_json: bool) -> None:
    """Send a delivery again. Exit 1 unless its first try succeeds."""
    webhooks = client().webhooks
    _report_first_try(webhooks, name, webhooks.redeliver(name, delivery), as_json)


def _report_first_try(webhooks: Any, name: str, delivery: Any, as_json: bool) -> None:
    from turnwell.sdk.following import polled

    deadline, answers = time.monotonic() + _PATIENCE, polled(partial(webhooks.delivery, name, delivery))
    while not (delivery.status or delivery.error) and time.monotonic() < deadline:
        delivery = next(answers)
    if as_json:
        print_json(delivery)
    else:
        say(f"Delivery {delivery.id} {delivery.state}: {_outcome(delivery)}")
    if delivery.state != "succeeded":
        sys.exit(1)


def _outcome(delivery: Any) -> str:
    return delivery.error or (f"It answered {delivery.status}." if delivery.status else "It has not been tried yet.")


@webhook.command()
@click.argument("name")
@click.option("--state", help="pending, succeeded or failed.")
@limit_option
@json_option
def deliveries(name: str, state: str | None, limit: int, as_json: bool) -> None:
    """Show its delivery log, the newest first."""
    columns = {
        "ID": "id",
        "TIME": lambda row: local_time(row["created_at"]),
        "EVENT": lambda row: row.event.type,
        "STATE": "state",
        "TRIES": "tries",
        "LAST TRY": _outcome,
    }
    rows = islice(client().webhooks.deliveries(name, state=state), limit or None)
    print_rows(rows, columns, as_json, "There are none.")


@webhook.command("take-over")
@click.argument("name")
def take_over(name: str) -> None:
    """Let it rest on your role. One that has stopped sends again."""
    taken = client().webhooks.take_over(name)
    say(f"Webhook {taken['name']} now rests on {taken['owner']}.")


@webhook.command("rotate-secret")
@click.argument("name")
def rotate_secret(name: str) -> None:
    """Print a new secret. It cannot be shown again."""
    say(client().webhooks.rotate_secret(name)["secret"])


@click.group()
def notification() -> None:
    """Read your notifications, and choose how they come."""


notification.add_command(
    nouns.setting("preferences", "For each kind: portal, email or slack.", "notifications.preferences")
)


@notification.command("list")
@click.option("--unread", is_flag=True)
@limit_option
@json_option
def list_notifications(unread: bool, limit: int, as_json: bool) -> None:
    """List them, the newest first."""
    columns = {
        "ID": "id",
        "TIME": lambda row: local_time(row["created_at"]),
        "NEW": lambda row: "" if row["read"] else "*",
        "DETAIL": "detail",
    }
    print_rows(first(client().notifications, limit, unread=unread or None), columns, as_json, "There are none.")


@notification.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
def read(ids: tuple[str, ...]) -> None:
    """Mark some as read, or all."""
    client().notifications.mark_read(ids or None)


COMMANDS = [events, notification, webhook]
