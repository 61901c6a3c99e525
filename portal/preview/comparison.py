"""Compares the site before and after a change, and sums the effects up as a preview."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from django.utils.crypto import salted_hmac

from portal.preview.access import AccessWatcher
from portal.preview.bills import BillsWatcher
from portal.preview.keys import KeysWatcher
from portal.preview.organisation import OrganisationWatcher
from portal.preview.sign_in import SignInWatcher
from portal.preview.storage import StorageWatcher
from portal.preview.workloads import WorkloadsWatcher
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.selectors.effects import Effect, EffectKind
from turnwell.previews import Risk


class ChangeWatcher(Protocol):
    """Reads one part of the site's state when it is created, and compares it with the present state in `effects`."""

    def effects(self) -> Iterable[Effect]: ...


@dataclass(frozen=True)
class ChangePreview:
    effects: list[Effect]

    @property
    def is_harmful(self) -> bool:
        return any(effect.is_harmful for effect in self.effects)

    @property
    def sentences(self) -> list[str]:
        return [effect.detail for effect in self.effects]

    @property
    def consent(self) -> str:
        """Digests of the harmful effects. A form that has shown the effects sends these back as the user's consent."""
        return " ".join(sorted(self._digests()))

    def is_covered_by(self, consent: str) -> bool:
        """Workloads come and go while the user reads a preview, so only harm that was not shown needs new consent."""
        return set(self._digests()) <= set(consent.split())

    def _digests(self) -> Iterator[str]:
        for effect in self.effects:
            if effect.is_harmful:
                for subject in effect.subjects or [effect.detail]:
                    yield salted_hmac("preview", repr((effect.kind, subject)), algorithm="sha256").hexdigest()[:10]


class Comparison:
    """Create a comparison before the change and call `preview` after it, in the same transaction."""

    def __init__(self, principal: Principal, risk: Risk) -> None:
        self._watchers: list[ChangeWatcher] = []
        may_organise = principal.can_somewhere(Permission.ORGANISE)
        if Risk.WORK in risk and may_organise:
            self._watchers += [OrganisationWatcher(principal), WorkloadsWatcher(principal), StorageWatcher(principal)]
        if Risk.WORK in risk and principal.is_administrator:
            self._watchers.append(BillsWatcher(principal))
        if Risk.ACCESS not in risk:
            return
        manages_others = may_organise or principal.can_somewhere(Permission.MANAGE_MEMBERS)
        self._watchers.append(KeysWatcher(principal, only_own=not manages_others))
        if manages_others:
            self._watchers.append(AccessWatcher(principal))
        if principal.is_administrator:
            self._watchers.append(SignInWatcher())

    def preview(self) -> ChangePreview:
        effects = [effect for watcher in self._watchers for effect in watcher.effects()]
        return ChangePreview(sorted(effects, key=lambda effect: list(EffectKind).index(effect.kind)))
