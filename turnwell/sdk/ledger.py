"""Prices with their dates, corrections of what has been charged, and temporary quota."""

from typing import Any

from turnwell.records import Correction, PoolPrice, TemporaryQuota
from turnwell.sdk.resources import Creatable, Deletable, Readable


class PriceHistory(Readable[PoolPrice], Deletable[PoolPrice]):
    """Only a price that has not started can be deleted."""


class Corrections(Creatable[Correction], Readable[Correction]):
    def dry_run(self, **fields: Any) -> Correction:
        """The totals that `create` would change."""
        return self._one(Correction, "POST", f"{self._route}/", fields, dry_run=True)


class TemporaryQuotas(Creatable[TemporaryQuota], Readable[TemporaryQuota]):
    def end(self, key: str | TemporaryQuota) -> TemporaryQuota:
        """Ends it now, with whatever was given out of it."""
        return self._act(key, "end")
