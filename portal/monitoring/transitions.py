"""Logs each change of a workload's state, after the change has been committed."""

import logging
from collections.abc import Sequence
from functools import partial

from django.db import transaction
from django.dispatch import receiver

from core.log_context import log_fields
from workloads.signals import Move, moved

logger = logging.getLogger("turnwell.workloads")


@receiver(moved)
def log_transitions(moves: Sequence[Move], **_: object) -> None:
    """Leaves out a transition's message, which can quote what people and their programs wrote."""
    if not logger.isEnabledFor(logging.INFO):
        return
    for move in moves:
        fields = {
            "event": move.trigger.value,
            "previous_state": str(move.before) or None,
            "state": str(move.workload.state),
        }
        transaction.on_commit(partial(_log_transition, move.workload.key, fields))


def _log_transition(workload_key: str, fields: dict[str, str | None]) -> None:
    with log_fields(workload=workload_key):
        logger.info("Workload %s; its state is %s.", fields["event"], fields["state"], extra={"fields": fields})
