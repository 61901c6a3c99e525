"""The task by which `turnwell doctor` checks that a worker gets from the broker to the database and back."""

from typing import Any

from celery import current_app, shared_task

from tenants.models import Installation

PING_TASK = "turnwell.answer"


def answer_key(token: str) -> str:
    """The Redis key under which the worker answers."""
    return f"{PING_TASK}.{token}"


@shared_task(name=PING_TASK)
def answer_ping(token: str) -> None:
    with current_app.connection_for_write() as broker:
        channel: Any = broker.default_channel
        channel.client.set(answer_key(token), Installation.objects.get().key, ex=60)
