"""Launches what a pass has admitted, many attempts to one message and to one reading of the database."""

import logging
import time
from collections.abc import Collection, Sequence
from itertools import compress, groupby
from typing import Any

from django.db import OperationalError

from core.db.locks import exclusive_batch
from core.db.statements import prepared
from workloads.execution.launch_inputs import LaunchBatchCache
from workloads.execution.reconciler import AttemptReconciler, attempt_lock_name, with_related
from workloads.lifecycle.dispatch import installation_key
from workloads.lifecycle.enqueueing import enqueue_launches
from workloads.models import Attempt

MAX_BATCH_SECONDS = 5  # seconds for which a batch keeps its locks and trusts its reading. The rest is sent again

logger = logging.getLogger(__name__)


def launch_attempts(attempt_ids: Sequence[int]) -> None:
    """What it leaves because somebody else is at it, the sweep brings up again."""
    until, left = time.monotonic() + MAX_BATCH_SECONDS, list[int]()
    with exclusive_batch([attempt_lock_name(each) for each in attempt_ids]) as held:
        attempts, key = with_related(_unlaunched(list(compress(attempt_ids, held)))), installation_key()
        for _, group in groupby(attempts, key=lambda attempt: attempt.cluster_id):
            stock = LaunchBatchCache(alike := list(group))
            for attempt in alike:
                if attempt is not attempts[0] and time.monotonic() > until:
                    left.append(attempt.pk)
                else:
                    _launch(attempt, key, stock)
    enqueue_launches(left)


def _launch(attempt: Attempt, key: str, stock: LaunchBatchCache) -> None:
    try:
        AttemptReconciler(attempt, key, stock).step()
    except OperationalError:
        raise  # the locks have gone with the connection
    except Exception:
        logger.exception("Attempt %s could not be launched, and is tried again.", attempt.key)


@prepared
def _unlaunched(keys: Collection[int]) -> Any:
    attempts = Attempt.objects.filter(pk__in=keys, launched_at=None, outcome="", ended_at=None)
    return attempts.select_related("workload").order_by("cluster", "pk")
