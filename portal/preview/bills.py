"""Finds what a change does to costs that have already been reported."""

from collections.abc import Iterator

from tenants.auth.principal import Principal
from tenants.selectors.effects import Effect, EffectKind, summarize_labels
from tenants.services.audit import entries_from_now


class BillsWatcher:
    def __init__(self, principal: Principal) -> None:
        self._audit_entries = entries_from_now(principal)

    def effects(self) -> Iterator[Effect]:
        """The change has already made its corrections, and their audit entries have the totals."""
        for entry in self._audit_entries.filter(action="usage.correct").order_by("pk"):
            totals = entry.new["totals"]
            if totals:
                months = summarize_labels([f"{month} ({total})" for month, total in sorted(totals.items())])
                subjects = frozenset((entry.target, month) for month in totals)
                yield Effect(EffectKind.BILLS, f"This changes what was charged in {entry.target}: {months}.", subjects)
