"""Who can decide a request, and until when."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.effects import join_words
from tenants.services.notices import accounts_granted

_MAX_NAMED = 3  # in a sentence


@dataclass(frozen=True)
class Deciders:
    scope: Scope  # where they hold the permission
    names: tuple[str, ...]  # those whose role is nearest to the scope come first
    expires_at: datetime | None

    @property
    def who(self) -> str:
        """A sentence that names them."""
        names = list(self.names)
        if len(names) > _MAX_NAMED + 1:
            names[_MAX_NAMED:] = [f"{len(names) - _MAX_NAMED} others"]
        return f"It can be decided by {join_words(names, 'or')}." if names else "Nobody can decide it."

    @property
    def sentence(self) -> str:
        """Names them, and says when the request expires."""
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
        scope_ids = {pk for scope in scopes for pk in scope.lineage}
        accounts = accounts_granted(permission, Q(scope__in=scope_ids)) if scope_ids else []
        principals = Principal.of_all(accounts)
        self._holders = [(account, principals[account.pk]) for account in accounts]

    def deciders(self, scope: Scope, requester_ids: Collection[int | None], expires_at: datetime | None) -> Deciders:
        """Leaves out the requesters and their service accounts, since nobody decides their own request."""
        permission = self._permission
        ranked = sorted(
            (principal.can_everywhere(permission), principal.can_above(permission, scope), account.name)
            for account, principal in self._holders
            if account.responsible_id not in requester_ids and principal.can(permission, scope)
        )
        return Deciders(scope, tuple(name for *_, name in ranked), expires_at)
