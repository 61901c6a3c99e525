"""Sets aside a node on which different people's work keeps failing."""

import logging
import os
import re
from collections.abc import Iterator
from datetime import timedelta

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
_MOST_FAILURES = 1000  # that are read, the latest first
_CLEARLY_LONGER = timedelta(minutes=10)
_SCRIPTS = (".py", ".sh", ".ipynb", ".r", ".jl")

logger = logging.getLogger(__name__)


def review_nodes(attempt: Attempt) -> None:
    """A success says something too: that the work itself was not what failed elsewhere."""
    suspects = attempt.workload.failed_on if attempt.outcome == Outcome.SUCCEEDED else [attempt.blamed_node]
    for node in filter(None, suspects) if attempt.pool.set_aside_after else ():
        with transaction.atomic():
            locks.lock(f"bad-nodes:{attempt.pool_id}")
            if len(against := list(_evidence(attempt.pool, node))) >= attempt.pool.set_aside_after:
                _set_aside(attempt.pool, node, against)


def script_of(workload: Workload) -> str:
    """Two requests that name the same script may be one fault, whatever their options, images and owners."""
    words = re.findall(r"""[^\s;&|()'"]+""", " ".join(workload.main_words))
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m" or word.lower().endswith(_SCRIPTS):
            return os.path.basename(word)
    program = os.path.basename(words[0]) if words else workload.image
    is_inline = "-c" in words[:3] and re.fullmatch(r"(ba|z|da)?sh|python[0-9.]*", program)
    if is_inline or workload.script:  # the request holds the script
        return " ".join(word for word in words if not re.search("^-|[=./0-9]", word))
    return program


def _evidence(pool: Pool, node: str) -> Iterator[Attempt]:
    """Failures there, no two of which share a person or a script."""
    now = timezone.now()
    lately = pool.windows.filter(Q(ends_at=None) | Q(ends_at__gt=now - LOOK_BACK), is_cancelled=False)
    # Whatever was wrong before its last window has been looked at.
    ends = (each.ends_at or now for each in lately.filter(starts_at__lte=now) if node in each.nodes)
    ended = pool.attempts.filter(ended_at__gt=max(ends, default=now - LOOK_BACK)).order_by("-ended_at")
    if ended.filter(blamed_node=node).order_by().values("workload__requester").distinct().count() < 2:
        return
    failures = list(ended.exclude(blamed_node="").select_related("workload__requester")[:_MOST_FAILURES])
    fails_anywhere = {script_of(each.workload) for each in failures if each.blamed_node != node}
    success = ended.filter(outcome=Outcome.SUCCEEDED, nodes__icontains=f'"{node}"').first()
    here = [each for each in failures if each.blamed_node == node]
    keys = {each.workload_id for each in here}
    later = Attempt.objects.filter(Q(workload__in=keys) | Q(workload__retry_of__in=keys)).select_related("workload")
    elsewhere = [each for each in later if node not in each.nodes]
    people, scripts = set[int](), set[str]()
    for failure in here:
        person, script = failure.workload.requester.responsible_id, script_of(failure.workload)
        is_stale = success and (failure.ended_at or now) < (success.ended_at or now)
        is_sound = any(_clears(other, failure) for other in elsewhere)
        if person not in people and script not in scripts and (is_sound or not (is_stale or script in fails_anywhere)):
            people.add(person)
            scripts.add(script)
            yield failure


def _clears(other: Attempt, failure: Attempt) -> bool:
    """Whether the same work has since done well."""
    is_same = failure.workload_id in (other.workload_id, other.workload.retry_of_id)
    got_further = other.running_time > 2 * failure.running_time + _CLEARLY_LONGER
    is_later = other.admitted_at > failure.admitted_at and failure.blamed_node in other.workload.failed_on
    return is_same and is_later and (other.outcome == Outcome.SUCCEEDED or got_further)


def _set_aside(pool: Pool, node: str, against: list[Attempt]) -> None:
    nodes, now = empty_pool_state(pool, pool.quotas.none()).nodes, timezone.now()
    if node not in nodes or not nodes[node].usable:
        return
    keys = ", ".join(each.workload.key for each in against[:10])
    within = format_duration(LOOK_BACK.total_seconds())
    window = Window(pool=pool, nodes=[node], drain=False, is_automatic=True, starts_at=now)
    window.reason = f"The work of {len(against)} people failed on {node} within {within}: {keys}."
    # A fault that is everywhere, such as a file server that is down, must not empty the pool.
    is_last = not any(each.usable for each in nodes.values() if each.name != node)
    if is_last or pool.windows.active().filter(is_automatic=True).count() >= max(1, len(nodes) // 4):
        window.ends_at = now
        window.reason += f" It stays in use, since pool {pool.name} cannot spare it."
    create_timed_change(Principal.system(), window)
    logger.warning("%s %s", window.reason, "" if window.ends_at else window.sentence)
