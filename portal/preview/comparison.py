from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from django.utils.crypto import salted_hmac

from portal.preview.access import AccessWatcher
from portal.preview.bills import BillsWatcher
from portal.preview.keys import KeysWatcher
from portal.preview.organisation import OrganisationWatcher
from portal.preview.sign_in import SignInWatcher
from portal.preview.work import WorkWatcher
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.selectors.effects import Effect, EffectKind
from turnwell.previews import Risk


class Watcher(Protocol):
    """Reads the state that it cares about when it is made, and again when it is asked."""

    def effects(self) -> Iterable[Effect]: ...


@dataclass(frozen=True)
class Preview:
    effects: list[Effect]

    @property
    def is_harmful(self) -> bool:
        return any(effect.is_harmful for effect in self.effects)

    @property
    def sentences(self) -> list[str]:
        return [effect.detail for effect in self.effects]

    @property
    def consent(self) -> str:
        """A form that has shown the effects sends this back."""
        return " ".join(sorted(self._digests()))

    def is_covered_by(self, consent: str) -> bool:
        """Work comes and goes while a preview is read, so only harm that it did not show needs a new consent."""
        return set(self._digests()) <= set(consent.split())

    def _digests(self) -> Iterator[str]:
        for effect in self.effects:
            if effect.is_harmful:
                for subject in effect.subjects or [effect.detail]:
                    yield salted_hmac("preview", repr((effect.kind, subject)), algorithm="sha256").hexdigest()[:10]


class Comparison:
    """Make it before the change, and call `preview` after, in the same transaction."""

    def __init__(self, principal: Principal, risk: Risk) -> None:
        self._watchers: list[Watcher] = []
        if Risk.WORK in risk and principal.can_somewhere(Permission.ORGANISE):
            self._watchers += [OrganisationWatcher(principal), WorkWatcher(principal)]
        if Risk.WORK in risk and principal.is_administrator:
            self._watchers.append(BillsWatcher(principal))
        if Risk.ACCESS not in risk:
            return
        manages_others = any(map(principal.can_somewhere, (Permission.MANAGE_MEMBERS, Permission.ORGANISE)))
        self._watchers.append(KeysWatcher(principal, only_own=not manages_others))
        if manages_others:
            self._watchers.append(AccessWatcher(principal))
        if principal.is_administrator:
            self._watchers.append(SignInWatcher())

    def preview(self) -> Preview:
        effects = [effect for watcher in self._watchers for effect in watcher.effects()]
        return Preview(sorted(effects, key=lambda effect: list(EffectKind).index(effect.kind)))
