"""Storage limits: how full each is, and what to tell somebody whom one refuses."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from django.urls import reverse

from core.db import locks
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.selectors.effects import join_words
from turnwell.errors import Conflict
from turnwell.quantities import format_file_size
from workloads.models.storage_totals import bytes_within
from workloads.selectors.largest_stored import largest_things

LOW_FROM = 0.8  # of a limit
_NAMED_IN_REFUSAL = 3


class StorageState(StrEnum):
    OK = "ok"
    LOW = "low"
    FULL = "full"


@dataclass(frozen=True)
class StorageLimit:
    scope: Scope
    size: int
    used: int

    @property
    def left(self) -> int:
        return max(0, self.size - self.used)

    @property
    def fraction(self) -> float:
        return self.used / self.size

    @property
    def state(self) -> StorageState:
        if not self.left:
            return StorageState.FULL
        return StorageState.LOW if self.fraction >= LOW_FROM else StorageState.OK

    @property
    def url(self) -> str:
        return storage_url(self.scope)

    @property
    def figures(self) -> str:
        amounts = f"{format_file_size(self.used)} of its storage limit of {format_file_size(self.size)}"
        return f"{self.scope.kind.capitalize()} {self.scope.name} uses {amounts}."

    @property
    def status_message(self) -> str:
        if self.state is StorageState.FULL:
            return f"{self.figures} New work, volumes and uploads are refused. Work that was submitted goes on."
        if self.state is StorageState.LOW:
            return f"{self.figures} At the limit, new work, volumes and uploads are refused."
        return self.figures

    def refusal(self, principal: Principal, lead: str) -> str:
        """`lead` is a sentence that says what is refused. Only things that the principal may see are named."""
        things = largest_things(principal, self.scope, _NAMED_IN_REFUSAL)
        named = [f"{thing.label} ({format_file_size(thing.size)})" for thing in things]
        examples = f", such as {join_words(named, 'or')}" if named else ""
        assert self.scope.parent
        return (
            f"{lead} {self.figures} Delete what is no longer needed{examples}, or ask an administrator of "
            f"{self.scope.parent.label} to raise the limit. The Storage page and "
            f"`turnwell storage --{self.scope.kind} {self.scope.name}` show what takes the room."
        )


def storage_url(scope: Scope) -> str:
    query = "" if scope.kind == Scope.Kind.SITE else f"?{scope.kind}={scope.name}"
    return reverse("storage") + query


def limits_of(scopes: Iterable[Scope]) -> list[StorageLimit]:
    """Those of the scopes that have one, with the least room first. Without any, it makes no query."""
    limited = [scope for scope in scopes if scope.storage_limit]
    if not limited:
        return []
    used = bytes_within(limited)
    limits = [StorageLimit(scope, scope.storage_limit or 0, used[scope.pk]) for scope in limited]
    return sorted(limits, key=lambda limit: (limit.size - limit.used, -limit.scope.depth))


def limits_over(scope: Scope) -> list[StorageLimit]:
    """The scope's own limit, and those above it."""
    return limits_of(Policy.for_scope(scope).scopes)


def limits_for(principal: Principal) -> list[StorageLimit]:
    """The limits that the principal may see, which include those above them. Archived scopes are left out."""
    limited = Scope.objects.visible_to(principal).filter(storage_limit__isnull=False, archived=False)
    return limits_of(limited.only("name", "kind", "parent", "path", "storage_limit"))


def locked_limits_over(scope: Scope) -> list[StorageLimit]:
    """Until the transaction ends, nobody else can take the room that these have left for a volume."""
    limited = [above for above in Policy.for_scope(scope).scopes if above.storage_limit]
    if limited:
        locks.lock("room for volumes")
    return limits_of(limited)


def require_not_full(principal: Principal, limits: Iterable[StorageLimit], refused: str) -> None:
    """`refused` is a plural or a mass noun, such as "uploads"."""
    for limit in limits:
        if limit.state is StorageState.FULL:
            raise Conflict(limit.refusal(principal, f"There is no room for {refused}."))
