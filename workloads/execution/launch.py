"""Launches the attempts that a scheduling cycle has admitted. A batch shares one message and one read of its rows."""

import logging
import time
from collections.abc import Sequence
from itertools import compress, groupby

from django.db import OperationalError

from core.db.locks import exclusive_batch
from core.db.sql import fetch_by_ids, fetch_related
from workloads.execution.launch_inputs import LaunchBatchCache
from workloads.execution.reconciler import ATTEMPT_RELATIONS, AttemptReconciler, attempt_lock_name
from workloads.lifecycle.dispatch import installation_key
from workloads.lifecycle.enqueueing import enqueue_launches
from workloads.models import Attempt
from workloads.models.relations import prefetch_relations

# How long a batch may keep its locks and trust the rows that it has read. The remaining attempts are enqueued again.
MAX_BATCH_SECONDS = 5

logger = logging.getLogger(__name__)


def launch_attempts(attempt_ids: Sequence[int]) -> None:
    """An attempt whose lock is taken is skipped. If it still needs a launch, the sweep enqueues it again."""
    deadline = time.monotonic() + MAX_BATCH_SECONDS
    remaining = []
    with exclusive_batch([attempt_lock_name(attempt_id) for attempt_id in attempt_ids]) as held:
        attempts = _read_unlaunched(list(compress(attempt_ids, held)))
        key = installation_key()
        for _, group in groupby(attempts, key=lambda attempt: attempt.cluster_id):
            in_cluster = list(group)
            batch = LaunchBatchCache(in_cluster)
            for attempt in in_cluster:
                if attempt is attempts[0] or time.monotonic() <= deadline:
                    _launch(attempt, key, batch)
                else:
                    remaining.append(attempt.pk)
    enqueue_launches(remaining)


def _read_unlaunched(attempt_ids: list[int]) -> list[Attempt]:
    rows = fetch_by_ids(Attempt, attempt_ids)
    attempts = [attempt for attempt in rows if not (attempt.launched_at or attempt.outcome or attempt.ended_at)]
    attempts.sort(key=lambda attempt: (attempt.cluster_id, attempt.pk))
    fetch_related(attempts, *ATTEMPT_RELATIONS)
    prefetch_relations([attempt.workload for attempt in attempts])
    return attempts


def _launch(attempt: Attempt, key: str, batch: LaunchBatchCache) -> None:
    try:
        AttemptReconciler(attempt, key, batch).reconcile()
    except OperationalError:
        raise  # The batch's locks have gone with the connection.
    except Exception:
        logger.exception("Attempt %s could not be launched, and is tried again.", attempt.key)
