"""What maintenance means for the reader, at the top of every page."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from quotas.models import Window
from tenants.auth.principal import Principal
from tenants.models import Account
from turnwell.quantities import format_count
from workloads.models import Attempt
from workloads.scheduling.drains import is_stopped_by

_SHOWN = 5
_ANNOUNCED = timedelta(days=7)  # ahead, to all who use the pool
_SUSPECT_FOR = timedelta(hours=6)


@dataclass(frozen=True)
class Notice:
    text: str
    url: str


def notices_for(principal: Principal) -> list[Notice]:
    now, visible = timezone.now(), Window.objects.visible_to(principal)
    spared = visible.filter(is_automatic=True, ends_at=F("starts_at"), ends_at__gt=now - _SUSPECT_FOR)
    if not (windows := list((visible.not_over() | spared).with_related().order_by("starts_at"))):
        return []
    attempts = []
    if principal.account and any(window.drain for window in windows):
        own = Account.objects.counting_as(principal.account.pk)
        live = Attempt.objects.filter(workload__requester__in=list(own), ended_at=None)
        attempts = list(live.select_related("workload"))
    notices = []
    for window in windows:
        if window.is_automatic:
            text = (
                f"{window.reason} {'' if window.is_over else window.description}" if principal.is_administrator else ""
            )
        elif hit := sum(is_stopped_by(attempt, window) for attempt in attempts):
            text = f"{window.description} That stops {format_count(hit, 'workload')} of yours, to be queued again."
        else:
            text = window.description if not window.nodes and window.starts_at < now + _ANNOUNCED else ""
        notices += [Notice(text.strip(), window.url)] if text else []
    return notices[:_SHOWN]
