"""What takes the room in the site, a department or a project, as far as the reader may see."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from django.db.models import Sum

from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from workloads.models.storage_totals import counted_volumes, totals_of
from workloads.selectors.largest_stored import StoredThing, largest_things
from workloads.selectors.storage_limits import StorageLimit, StorageState, limits_of, storage_url

KINDS = "volumes", "homes", "checkpoints", "outputs", "artifacts"
MAX_PEOPLE = 50
MAX_THINGS = 20
MAX_INNER_LIMITS = 20


@dataclass(frozen=True)
class ChildStorage:
    scope: Scope
    used: int
    limit: int | None  # None too where the reader sees only a part of it, which `used` then is

    @property
    def url(self) -> str:
        return storage_url(self.scope)


@dataclass(frozen=True)
class PersonStorage:
    name: str
    used: int


@dataclass(frozen=True)
class StorageReport:
    scope: Scope
    is_partial: bool  # the reader sees only some of its projects, and all figures but the limits' are of those
    used: int
    limits: list[StorageLimit]
    by_kind: dict[str, int]
    children: list[ChildStorage]
    own_volumes: int  # of the site or the department itself, and so in none of its children
    people: list[PersonStorage]
    other_people: int
    shared_volumes: int  # which belong to no person
    largest: list[StoredThing]


@dataclass
class _Sums:
    by_scope: Counter[int] = field(default_factory=Counter)  # without what is inside each
    by_kind: Counter[str] = field(default_factory=Counter)
    by_account: Counter[int | None] = field(default_factory=Counter)


def storage_report(principal: Principal, scope: Scope) -> StorageReport:
    inside = Scope.objects.visible_to(principal).filter(path__startswith=scope.path)
    scopes = list(inside.only("name", "title", "kind", "parent", "path", "archived", "storage_limit"))
    readable = [inner for inner in scopes if principal.can(Permission.VIEW, inner)]
    sums = _sum_up(readable)
    used: Counter[int] = Counter()
    for inner in readable:
        for scope_id in inner.lineage:
            used[scope_id] += sums.by_scope[inner.pk]
    children = [
        ChildStorage(child, used[child.pk], child.storage_limit if principal.can(Permission.VIEW, child) else None)
        for child in scopes
        if child.parent_id == scope.pk and (used[child.pk] or not child.archived)
    ]
    shared_volumes = sums.by_account.pop(None, 0)
    top = {pk: size for pk, size in sums.by_account.most_common(MAX_PEOPLE) if pk and size}
    names = dict(Account.objects.filter(pk__in=top).values_list("pk", "name"))
    people = [PersonStorage(names[pk], size) for pk, size in top.items() if pk in names]
    is_partial = not principal.can(Permission.VIEW, scope)
    return StorageReport(
        scope=scope,
        is_partial=is_partial,
        used=used[scope.pk],
        limits=_telling_limits(scope, scopes, is_partial=is_partial),
        by_kind={kind: sums.by_kind[kind] for kind in KINDS},
        children=sorted(children, key=lambda child: (-child.used, child.scope.name.lower())),
        own_volumes=0 if scope.kind == Scope.Kind.PROJECT else sums.by_scope[scope.pk],
        people=people,
        other_people=sums.by_account.total() - sum(person.used for person in people),
        shared_volumes=shared_volumes,
        largest=largest_things(principal, scope, MAX_THINGS),
    )


def _sum_up(scopes: Collection[Scope]) -> _Sums:
    sums = _Sums()
    for project_id, totals in totals_of([scope.pk for scope in scopes if scope.kind == Scope.Kind.PROJECT]).items():
        sums.by_scope[project_id] += totals.size
        sums.by_kind.update(totals.by_kind)
        for account_id, size in totals.by_account.items():
            sums.by_account[int(account_id)] += size
    volumes = counted_volumes().filter(scope__in=[scope.pk for scope in scopes])
    groups = volumes.values_list("scope", "owner", "home_of__requester").annotate(total=Sum("size", default=0))
    for scope_id, owner_id, requester_id, total in groups:
        sums.by_scope[scope_id] += int(total)
        sums.by_kind["homes" if requester_id else "volumes"] += int(total)
        sums.by_account[requester_id or owner_id] += int(total)
    return sums


def _telling_limits(scope: Scope, inside: Sequence[Scope], *, is_partial: bool) -> list[StorageLimit]:
    """All that hold for the scope, and those inside it that run low. One who sees only a few projects gets theirs."""
    inner = [other for other in inside if other.pk != scope.pk and not other.archived]
    limits = limits_of([*Policy.for_scope(scope).scopes, *inner])
    above = [limit for limit in limits if limit.scope.pk in scope.lineage]
    below = [limit for limit in limits if limit not in above and (is_partial or limit.state is not StorageState.OK)]
    return above + sorted(below, key=lambda limit: -limit.fraction)[:MAX_INNER_LIMITS]
