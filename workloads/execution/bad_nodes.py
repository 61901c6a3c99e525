"""Sets a node aside, with an automatic maintenance window, when different people's work keeps failing on it."""

import logging
import os
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from core.db import locks
from quotas.models import Pool, Window
from quotas.selectors.pool_state import empty_pool_state
from quotas.services.periods import create_timed_change
from tenants.auth.principal import Principal
from turnwell.quantities import format_duration
from workloads.models import Attempt, Workload
from workloads.specs.states import Outcome

LOOK_BACK = timedelta(hours=6)
_MAX_FAILURES_READ = 1000  # the latest first
_CLEARLY_LONGER = timedelta(minutes=10)
_SCRIPT_SUFFIXES = (".py", ".sh", ".ipynb", ".r", ".jl")

logger = logging.getLogger(__name__)


def review_nodes(attempt: Attempt) -> None:
    """Weighs the evidence against the node on which an attempt has just failed.

    A success is evidence too, against the nodes on which the same workload failed earlier.
    """
    pool = attempt.pool
    if not pool.set_aside_after:
        return
    suspects = attempt.workload.failed_on if attempt.outcome == Outcome.SUCCEEDED else [attempt.blamed_node]
    for node in filter(None, suspects):
        with transaction.atomic():
            locks.lock(f"bad-nodes:{pool.pk}")
            failures = list(_independent_failures(pool, node))
            if len(failures) >= pool.set_aside_after:
                _set_aside(pool, node, failures)


def script_of(workload: Workload) -> str:
    """Names what a workload runs. Failures of one script may be one bug, whatever their options, images and owners."""
    words = re.findall(r"""[^\s;&|()'"]+""", " ".join(workload.main_words))
    for previous, word in pairwise(["", *words]):
        if previous == "-m" or word.lower().endswith(_SCRIPT_SUFFIXES):
            return os.path.basename(word)
    program = os.path.basename(words[0]) if words else workload.image
    is_inline = "-c" in words[:3] and re.fullmatch(r"(ba|z|da)?sh|python[0-9.]*", program)
    if is_inline or workload.script:  # The request holds the script, so its words without options and values name it.
        return " ".join(word for word in words if not re.search("^-|[=./0-9]", word))
    return program


def _independent_failures(pool: Pool, node: str) -> Iterator[Attempt]:
    """The recent failures that count against the node. No two of them share a person or a script.

    A failure does not count if its script fails on other nodes too, or if other work has since succeeded on the node.
    It counts in any case if the same work has since done well elsewhere.
    """
    now = timezone.now()
    ended = pool.attempts.filter(ended_at__gt=_evidence_start(pool, node, now)).order_by("-ended_at")
    if ended.filter(blamed_node=node).order_by().values("workload__requester").distinct().count() < 2:
        return
    failures = list(ended.exclude(blamed_node="").select_related("workload__requester")[:_MAX_FAILURES_READ])
    failures_here = [failure for failure in failures if failure.blamed_node == node]
    scripts_failing_elsewhere = {script_of(failure.workload) for failure in failures if failure.blamed_node != node}
    last_success = ended.filter(outcome=Outcome.SUCCEEDED, nodes__icontains=f'"{node}"').first()
    workload_ids = {failure.workload_id for failure in failures_here}
    same_work = Attempt.objects.filter(Q(workload__in=workload_ids) | Q(workload__retry_of__in=workload_ids))
    attempts_elsewhere = [attempt for attempt in same_work.select_related("workload") if node not in attempt.nodes]
    people = set[int]()
    scripts = set[str]()
    for failure in failures_here:
        person_id = failure.workload.requester.responsible_id
        script = script_of(failure.workload)
        if person_id in people or script in scripts:
            continue
        is_stale = last_success and (failure.ended_at or now) < (last_success.ended_at or now)
        is_doubtful = is_stale or script in scripts_failing_elsewhere
        if not is_doubtful or any(_did_better(attempt, failure) for attempt in attempts_elsewhere):
            people.add(person_id)
            scripts.add(script)
            yield failure


def _evidence_start(pool: Pool, node: str, now: datetime) -> datetime:
    """Failures before the node's last maintenance window do not count, since somebody has looked at the node since."""
    windows = pool.windows.filter(
        Q(ends_at=None) | Q(ends_at__gt=now - LOOK_BACK), is_cancelled=False, starts_at__lte=now
    )
    return max((window.ends_at or now for window in windows if node in window.nodes), default=now - LOOK_BACK)


def _did_better(attempt: Attempt, failure: Attempt) -> bool:
    """Whether the attempt ran the same work after the failure, and succeeded or got clearly further."""
    is_same_work = failure.workload_id in (attempt.workload_id, attempt.workload.retry_of_id)
    is_later = attempt.admitted_at > failure.admitted_at and failure.blamed_node in attempt.workload.failed_on
    got_further = attempt.running_time > 2 * failure.running_time + _CLEARLY_LONGER
    return is_same_work and is_later and (attempt.outcome == Outcome.SUCCEEDED or got_further)


def _set_aside(pool: Pool, node: str, failures: list[Attempt]) -> None:
    nodes = empty_pool_state(pool, pool.quotas.none()).nodes
    if node not in nodes or not nodes[node].usable:
        return
    now = timezone.now()
    keys = ", ".join(failure.workload.key for failure in failures[:10])
    period = format_duration(LOOK_BACK.total_seconds())
    window = Window(pool=pool, nodes=[node], drain=False, is_automatic=True, starts_at=now)
    window.reason = f"The work of {len(failures)} people failed on {node} within {period}: {keys}."
    # A fault that is everywhere, such as a file server that is down, must not empty the pool.
    is_last_node = not any(other.usable for other in nodes.values() if other.name != node)
    if is_last_node or pool.windows.active().filter(is_automatic=True).count() >= max(1, len(nodes) // 4):
        window.ends_at = now
        window.reason += f" It stays in use, since pool {pool.name} cannot spare it."
    create_timed_change(Principal.system(), window)
    logger.warning("%s %s", window.reason, "" if window.ends_at else window.description)
