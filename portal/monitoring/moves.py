"""A line in the log for each change of a workload's state, once that has been committed."""

import logging
from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.dispatch import receiver

from core.log_context import log_fields
from workloads.signals import Move, moved

logger = logging.getLogger("turnwell.workloads")


@receiver(moved)
def log_moves(moves: Sequence[Move], **_: Any) -> None:
    """Without the reason, which can quote what people and their programs wrote."""
    if not logger.isEnabledFor(logging.INFO):
        return
    changes = [(move.workload.key, move.trigger.value, move.before, str(move.workload.state)) for move in moves]

    def write() -> None:
        for key, event, before, state in changes:
            fields = {"event": event, "previous_state": str(before) or None, "state": state}
            with log_fields(workload=key):
                logger.info("Workload %s; its state is %s.", event, state, extra={"fields": fields})

    transaction.on_commit(write)
