from collections.abc import Iterable, Mapping
from typing import Any

from django.db import connection

from tenants.models import AuditEntry, Scope
from tenants.principal import Principal

Values = Mapping[str, Any] | None


def record(
    principal: Principal, action: str, target: str, scope: Scope, old: Values = None, new: Values = None
) -> None:
    record_all([entry(principal, action, target, scope, old, new)])


def record_all(entries: Iterable[AuditEntry]) -> None:
    assert connection.in_atomic_block, "an audit row is written in the transaction of its change"
    AuditEntry.objects.bulk_create(entries, batch_size=500)


def entry(
    principal: Principal, action: str, target: str, scope: Scope, old: Values = None, new: Values = None
) -> AuditEntry:
    return AuditEntry(
        account=principal.account,
        actor=principal.name,
        via=principal.via,
        address=principal.address,
        request_id=principal.request_id,
        action=action,
        target=target,
        scope=scope,
        old=_masked(old or {}),
        new=_masked(new or {}),
    )


def _masked(values: Mapping[str, Any]) -> dict[str, Any]:
    """People put keys into environment variables, so only the variables' names are kept."""
    return {key: sorted(value) if key == "env" and value else value for key, value in values.items()}
