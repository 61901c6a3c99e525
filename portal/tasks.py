"""The portal's own Celery tasks."""

from typing import Any

from celery import current_app, shared_task

from portal.whatif import REPLAY_TASK
from tenants.models import Installation

PING_TASK = "turnwell.answer"


def answer_key(token: str) -> str:
    """The Redis key under which the worker answers."""
    return f"{PING_TASK}.{token}"


@shared_task(name=PING_TASK)
def answer_ping(token: str) -> None:
    """By this, `turnwell doctor` checks that a worker gets from the broker to the database and back."""
    with current_app.connection_for_write() as broker:
        channel: Any = broker.default_channel
        channel.client.set(answer_key(token), Installation.objects.get().key, ex=60)


@shared_task(name=REPLAY_TASK)
def replay_what_if(what_if_id: int) -> None:
    from portal.whatif.runner import run_what_if  # every process imports this module, and few need the simulator

    run_what_if(what_if_id)
