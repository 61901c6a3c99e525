"""What a change does to costs that have been reported already."""

from collections.abc import Iterator

from django.db.models import Max

from tenants.effects import Effect, EffectKind, some_of
from tenants.models import AuditEntry
from tenants.principal import Principal


class BillsWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._last_audit_entry = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]

    def effects(self) -> Iterator[Effect]:
        """The change has already made its corrections, and their audit entries have the totals."""
        entries = AuditEntry.objects.filter(pk__gt=self._last_audit_entry, request_id=self.principal.request_id)
        for entry in entries.filter(action="usage.correct").order_by("pk"):
            totals = entry.new["totals"]
            if totals:
                months = some_of([f"{month} ({total})" for month, total in sorted(totals.items())])
                subjects = frozenset((entry.target, month) for month in totals)
                yield Effect(EffectKind.BILLS, f"This changes what was charged in {entry.target}: {months}.", subjects)
