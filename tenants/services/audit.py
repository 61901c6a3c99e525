import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F, Max, QuerySet
from django.utils import timezone

from core.db.statements import insert_all
from tenants.auth import rate_limits
from tenants.auth.principal import Principal
from tenants.models import Account, AuditEntry, Scope
from turnwell.errors import Refusal

Values = Mapping[str, Any] | None

REFUSALS = "access.refuse", "person.sign-in-refused"
_BATCH_SIZE = 5000
_MOST_BATCHES = 20  # in one run of `expire_refusals`


def record(
    principal: Principal, action: str, target: str, scope: Scope, old: Values = None, new: Values = None
) -> None:
    record_all([build_entry(principal, action, target, scope, old, new)])


@transaction.atomic
def record_sign_in(person: Account, address: str | None, way: str) -> None:
    record(Principal(person, (), address), "person.sign-in", person.name, Scope.objects.site(), new={"way": way})


def record_refusal(principal: Principal | None, address: str | None, action: str, target: str, why: Refusal) -> None:
    """Records a refusal, in so few entries that nobody can fill the log and hide in it.

    A caller's first refusals of the day get an entry each. After those, the ones that are alike share an entry for each
    hour, and kinds beyond the hour's limit share one more. Every refusal is counted.
    """
    caller = principal.name if principal else rate_limits.network_of(address)
    place = getattr(why, "place", None)
    scope = place if isinstance(place, Scope) and Scope.objects.filter(pk=place.pk).exists() else Scope.objects.site()
    row = build_entry(principal or Principal(None, (), address), action, _storable(target), scope)
    row.actor = principal.name if principal else ""
    row.new = {"reason": _storable(why.detail)}
    if rate_limits.REFUSALS_ONE_BY_ONE.allows(caller):
        with transaction.atomic():
            record_all([row])
        return
    if _count_repeat(row, caller):
        return
    if not rate_limits.KINDS_OF_REFUSAL.allows(caller):
        row.target = "other requests"
        row.scope = Scope.objects.site()
        row.new = {"reason": "There were too many different refusals in this hour to list."}
    row.repeat_key = _repeat_key(row, caller)
    row.times = 0
    with transaction.atomic():
        AuditEntry.objects.bulk_create([row], ignore_conflicts=True)
        _count_repeat(row, caller)


def _count_repeat(row: AuditEntry, caller: str | None) -> bool:
    """Returns whether an entry for refusals like this one was there to count it."""
    return bool(AuditEntry.objects.filter(repeat_key=_repeat_key(row, caller)).update(times=F("times") + 1))


def _repeat_key(row: AuditEntry, caller: str | None) -> str:
    parts = caller, row.action, row.target, row.scope.pk, row.new["reason"], f"{timezone.now():%Y-%m-%d %H}"
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def expire_refusals() -> None:
    """Deletes the refusals that are older than KEEP_REFUSALS. Entries about changes are kept for ever."""
    if not settings.KEEP_REFUSALS:
        return
    due = AuditEntry.objects.filter(action__in=REFUSALS, at__lt=timezone.now() - settings.KEEP_REFUSALS)
    for _ in range(_MOST_BATCHES):
        batch = list(due.values_list("pk", flat=True)[:_BATCH_SIZE])
        if not batch:
            return
        AuditEntry.objects.filter(pk__in=batch).delete()


def entries_from_now(principal: Principal) -> QuerySet[AuditEntry]:
    """What the principal's request records after this call. Filter it afresh for each reading."""
    last = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]
    return AuditEntry.objects.filter(pk__gt=last, request_id=principal.request_id)


def record_all(entries: Iterable[AuditEntry]) -> None:
    assert connection.in_atomic_block, "an audit row is written in the transaction of its change"
    insert_all(list(entries))


def build_entry(
    principal: Principal, action: str, target: str, scope: Scope, old: Values = None, new: Values = None
) -> AuditEntry:
    return AuditEntry(
        account=principal.account,
        actor=principal.name,
        via=principal.via,
        address=principal.address,
        request_id=principal.request_id,
        action=action,
        target=target[:254],
        scope=scope,
        old=_masked(old or {}),
        new=_masked(new or {}),
    )


def _storable(text: str) -> str:
    return re.sub("[\x00\ud800-\udfff]", "?", text[:1000])


def _masked(values: Mapping[str, Any]) -> dict[str, Any]:
    """People put keys into environment variables, so only the variables' names are kept."""
    return {key: _masked_value(key, value) for key, value in values.items()}


def _masked_value(key: object, value: Any) -> Any:
    if isinstance(value, dict):
        return sorted(value) if value and str(key).strip().lower() == "env" else _masked(value)
    if isinstance(value, list):
        return [_masked_value("", item) for item in value]
    return value


entry = build_entry  # MOVED
