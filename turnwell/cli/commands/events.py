"""The event feed, webhooks and notifications."""

from __future__ import annotations

import json
import sys
import time
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import click

from turnwell.cli.crud import CrudCommands, settings_group
from turnwell.cli.options import limit_option, list_up_to, scope_options
from turnwell.cli.output import (
    Columns,
    format_owner,
    json_option,
    local_time,
    print_line,
    print_note,
    print_result,
    print_rows,
    time_column,
)
from turnwell.cli.portal import get_client

if TYPE_CHECKING:
    from turnwell.records import Delivery
    from turnwell.sdk.events import Webhooks

_FIRST_TRY_TIMEOUT_SECONDS = 30


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Print events as they happen, from now on or from --cursor.")
@click.option("--cursor", help="Start where an earlier call stopped. Every call prints its cursor at the end.")
@click.option(
    "--type", help="The types to show, with commas between: workload.failed, or workload for all of that kind."
)
@scope_options("Show only the events of this {}.")
@click.option("--workload", metavar="ID", help="Show only the events of this workload.")
@click.option("--experiment", metavar="ID", help="Show only the events of this experiment.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one event to a line.")
def events(follow: bool, cursor: str | None, as_json: bool, **filters: str | None) -> None:
    """Show the feed of events, the oldest first."""
    portal = get_client()
    feed = portal.events.follow(cursor or "now", **filters) if follow else portal.events.list(cursor, **filters)
    with suppress(KeyboardInterrupt):
        for event in feed:
            if as_json:
                click.echo(json.dumps(event.to_dict()))
            else:
                print_line(f"{local_time(event['timestamp'])}  {event.type:<22}  {event.data['detail']}")
    if feed.cursor:
        print_note(f"To go on from here: --cursor {feed.cursor}")


@click.group()
def webhook() -> None:
    """Send events to an address of yours."""


CrudCommands(webhook, "webhook", "webhooks", is_owned=True).add_all(
    {
        "IN": format_owner,
        "EVENTS": lambda row: " ".join(row.events) or "all",
        "URL": "url",
        "STATE": lambda row: (row.error or "active") if row.active else "off",
    }
)


@webhook.command()
@click.argument("name")
@json_option
def test(name: str, as_json: bool) -> None:
    """Send a test event to a webhook. Exit 1 unless it arrives."""
    webhooks = get_client().webhooks
    _report_first_try(webhooks, name, webhooks.test(name), as_json)


@webhook.command()
@click.argument("name")
@click.argument("delivery_id", metavar="ID")
@json_option
def redeliver(name: str, delivery_id: str, as_json: bool) -> None:
    """Send a webhook's delivery again. Exit 1 unless the first try succeeds."""
    webhooks = get_client().webhooks
    _report_first_try(webhooks, name, webhooks.redeliver(name, delivery_id), as_json)


def _report_first_try(webhooks: Webhooks, name: str, delivery: Delivery, as_json: bool) -> None:
    from turnwell.sdk.following import poll

    deadline = time.monotonic() + _FIRST_TRY_TIMEOUT_SECONDS
    delivery_id = delivery.id
    updates = poll(lambda: webhooks.delivery(name, delivery_id))
    while not (delivery.status or delivery.error) and time.monotonic() < deadline:
        delivery = next(updates)
    print_result(delivery, f"Delivery {delivery.id} {delivery.state}: {_format_outcome(delivery)}", as_json)
    if delivery.state != "succeeded":
        sys.exit(1)


def _format_outcome(delivery: Delivery) -> str:
    if delivery.error:
        return delivery.error
    return f"It answered {delivery.status}." if delivery.status else "It has not been tried yet."


@webhook.command()
@click.argument("name")
@click.option("--state", help="List only the deliveries in this state: pending, succeeded or failed.")
@limit_option
@json_option
def deliveries(name: str, state: str | None, limit: int, as_json: bool) -> None:
    """List a webhook's deliveries, the newest first."""
    columns: Columns = {
        "ID": "id",
        "TIME": time_column("created_at"),
        "EVENT": lambda delivery: delivery.event.type,
        "STATE": "state",
        "TRIES": "tries",
        "LAST TRY": _format_outcome,
    }
    rows = islice(get_client().webhooks.deliveries(name, state=state), limit or None)
    print_rows(rows, columns, as_json, if_empty="There are no deliveries.")


@webhook.command("take-over")
@click.argument("name")
def take_over(name: str) -> None:
    """Become a webhook's owner, so that it depends on your role. A stopped webhook then sends again."""
    updated = get_client().webhooks.take_over(name)
    print_line(f"Webhook {updated.name} now rests on {updated.owner}.")


@webhook.command("rotate-secret")
@click.argument("name")
def rotate_secret(name: str) -> None:
    """Give a webhook a new signing secret, and print it. It cannot be shown again."""
    print_line(get_client().webhooks.rotate_secret(name)["secret"])


@click.group()
def notification() -> None:
    """Read your notifications, and choose how they come."""


notification.add_command(
    settings_group(
        "preferences",
        "Choose how each kind of notification reaches you: by portal, email or slack.",
        subject="how each kind of notification reaches you",
        attribute="notifications.preferences",
    )
)


@notification.command("list")
@click.option("--unread", is_flag=True, help="List only the notifications that you have not read.")
@limit_option
@json_option
def list_notifications(unread: bool, limit: int, as_json: bool) -> None:
    """List your notifications, the newest first."""
    columns: Columns = {
        "ID": "id",
        "TIME": time_column("created_at"),
        "NEW": lambda row: "" if row.read else "*",
        "DETAIL": "detail",
    }
    rows = list_up_to(get_client().notifications, limit, unread=unread or None)
    print_rows(rows, columns, as_json, if_empty="There are no notifications.")


@notification.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
def read(ids: tuple[str, ...]) -> None:
    """Mark notifications as read. Without an ID, all of them are marked."""
    get_client().notifications.mark_read(ids or None)
