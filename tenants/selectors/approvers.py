"""Who can decide a request, and until when."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.notices import accounts_granted

_MOST_NAMED = 3  # in a sentence


@dataclass(frozen=True)
class Deciders:
    scope: Scope  # where they hold the permission
    names: tuple[str, ...]  # those whose role is nearest to the scope come first
    expires_at: datetime | None

    @property
    def who(self) -> str:
        names = list(self.names)
        if len(names) > _MOST_NAMED + 1:
            names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} others"]
        if not names:
            return "Nobody can decide it."
        return f"It can be decided by {' or '.join(filter(None, [', '.join(names[:-1]), names[-1]]))}."

    @property
    def sentence(self) -> str:
        if not self.expires_at:
            return self.who
        return f"{self.who} It expires at {self.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC."

    @property
    def warning(self) -> str:
        """Empty if somebody can decide."""
        if self.names:
            return ""
        return (
            f"Nobody else may decide requests in {self.scope.label}, and nobody may decide their own. "
            "Give somebody else an administrator's role there, or cancel the request."
        )


class DeciderFinder:
    """Reads the holders of a permission on many scopes at once, so that a list costs no more than one request."""

    def __init__(self, permission: Permission, scopes: Iterable[Scope]) -> None:
        self._permission = permission
        lineages = {key for scope in scopes for key in scope.lineage}
        accounts = accounts_granted(permission, Q(scope__in=lineages)) if lineages else []
        principals = Principal.of_all(accounts) if accounts else {}
        self._holders = [(account, principals[account.pk]) for account in accounts]

    def deciders(self, scope: Scope, askers: Collection[int | None], expires_at: datetime | None) -> Deciders:
        """`askers` are the ids of those whose request it is. Their service accounts do not decide it either."""
        permission = self._permission
        ranked = sorted(
            (principal.can_everywhere(permission), principal.can_above(permission, scope), account.name)
            for account, principal in self._holders
            if account.responsible_id not in askers and principal.can(permission, scope)
        )
        return Deciders(scope, tuple(name for *_, name in ranked), expires_at)
