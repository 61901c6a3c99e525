"""The notices about maintenance that the top of every page shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import F, Q
from django.utils import timezone

from core.db.shared_reads import shared_read
from quotas.models import Window
from tenants.auth.principal import Principal
from tenants.models import Account
from turnwell.quantities import format_count
from workloads.models import Attempt
from workloads.scheduling.drains import is_stopped_by

_MAX_NOTICES = 5
# Everybody who uses a pool is told this far ahead of a window for the whole pool.
_ANNOUNCED_AHEAD = timedelta(days=7)
# An automatic window of no length marks a suspect node that was left in use. Administrators see it for this long.
_SUSPECT_SHOWN_FOR = timedelta(hours=6)


@dataclass(frozen=True)
class Notice:
    text: str
    url: str


def notices_for(principal: Principal) -> list[Notice]:
    now = timezone.now()
    recent_or_open = Q(ends_at=None) | Q(ends_at__gt=now - _SUSPECT_SHOWN_FOR)
    # Usually there is none, which spares every page a dear query.
    if not shared_read("any window", lambda: Window.objects.filter(recent_or_open).exists()):
        return []
    visible = Window.objects.visible_to(principal)
    suspects = visible.filter(is_automatic=True, ends_at=F("starts_at"), ends_at__gt=now - _SUSPECT_SHOWN_FOR)
    windows = list((visible.not_over() | suspects).with_related().order_by("starts_at"))
    own_attempts = []
    if principal.account and any(window.drain for window in windows):
        accounts = list(Account.objects.counting_as(principal.account.pk))
        live_attempts = Attempt.objects.filter(workload__requester__in=accounts, ended_at=None)
        own_attempts = list(live_attempts.select_related("workload"))
    notices = []
    for window in windows:
        text = _notice_text(principal, window, own_attempts, now)
        if text:
            notices.append(Notice(text.strip(), window.url))
    return notices[:_MAX_NOTICES]


def _notice_text(principal: Principal, window: Window, own_attempts: Sequence[Attempt], now: datetime) -> str:
    """Empty if the window does not concern this reader."""
    if window.is_automatic:
        effect = "" if window.is_over else window.description
        return f"{window.reason} {effect}" if principal.is_administrator else ""
    stopped = sum(is_stopped_by(attempt, window) for attempt in own_attempts)
    if stopped:
        return f"{window.description} That stops {format_count(stopped, 'workload')} of yours, to be queued again."
    is_announced = not window.nodes and window.starts_at < now + _ANNOUNCED_AHEAD
    return window.description if is_announced else ""
