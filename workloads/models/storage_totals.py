"""How much each department and project stores: its volumes, and what its runs keep in the portal's own store.

Nothing is kept for a department. Its total is summed by the present paths, so a moved project takes its bytes along.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import timedelta

from django.db import transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery, Sum
from django.utils import timezone

from core.db import locks
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from workloads.models.data import DataSource
from workloads.models.storage import GroupSize, ProjectStorage, RunSize

RUN_KINDS = "checkpoints", "outputs", "artifacts", "homes"  # the columns of `RunSize`
_SIZE_COLUMNS = *RUN_KINDS, "size"
RECOUNT_AFTER = timedelta(hours=6)
_RECOUNTED_AT_ONCE = 200  # projects
_MAX_PREFIXES = 4  # in one query. Reading every scope is quicker than comparing each with many paths


def counted_volumes() -> QuerySet[DataSource]:
    """The volumes and homes that Turnwell has made. Each counts by its size, whatever it holds."""
    made = DataSource.objects.filter(kind=DataSource.Kind.VOLUME, claim="")
    return made.exclude(state=DataSource.State.REMOVING)


def bytes_within(scopes: Collection[Scope]) -> Counter[int]:
    """By id, what each of these scopes holds, with everything inside it. One query, while the cache is whole."""
    rows = Scope.objects.all()
    if len(scopes) <= _MAX_PREFIXES:
        rows = rows.filter(Q(*(("path__startswith", scope.path) for scope in scopes), _connector=Q.OR))
    volumes = counted_volumes().filter(scope=OuterRef("pk")).values("scope").annotate(total=Sum("size"))
    columns = "pk", "kind", "path", "stored_totals__size", Subquery(volumes.values("total"))
    found = list(rows.values_list(*columns))
    uncached = sum_projects([pk for pk, kind, _, size, _ in found if kind == Scope.Kind.PROJECT and size is None])
    totals: Counter[int] = Counter()
    for pk, _, path, run_bytes, volume_bytes in found:
        size = int(volume_bytes or 0) + (uncached[pk].size if pk in uncached else run_bytes or 0)
        for scope_id in lineage_of(path):
            totals[scope_id] += size
    return totals


def reason_to_wait(scopes: Iterable[Scope], what: str) -> str:
    """Why a limit of these scopes holds back a group's further trials or tasks. Without any, it makes no query."""
    limited = [scope for scope in scopes if scope.storage_limit]
    used = bytes_within(limited) if limited else Counter()
    for scope in limited:
        if used[scope.pk] >= (scope.storage_limit or 0):
            advice = "They start when files are deleted, or the limit is raised."
            return f"Further {what} wait, because {scope.label} is at its storage limit. {advice}"
    return ""


def totals_of(project_ids: Collection[int]) -> dict[int, ProjectStorage]:
    cached = {totals.pk: totals for totals in ProjectStorage.objects.filter(pk__in=project_ids)}
    return cached | sum_projects([pk for pk in project_ids if pk not in cached])


def sum_projects(project_ids: Collection[int]) -> dict[int, ProjectStorage]:
    """Unsaved rows, by project id."""
    totals = {pk: ProjectStorage(project_id=pk) for pk in project_ids}
    if totals:
        groups = RunSize.objects.filter(project__in=project_ids).values_list("project", "account_id")
        for project_id, account_id, *sizes in groups.annotate(*(Sum(kind) for kind in RUN_KINDS)):
            _add(totals[project_id], account_id, map(int, sizes))
    return totals


def save_run_size(new: RunSize, old: RunSize | None) -> None:
    """Saves the row, and moves its project's totals by the difference. The run's checkpoints must be locked."""
    _lock_totals(new.project_id)
    totals = totals_of([new.project_id])[new.project_id]
    if old:
        _add(totals, old.account_id, (-getattr(old, kind) for kind in RUN_KINDS))
    _add(totals, new.account_id, (getattr(new, kind) for kind in RUN_KINDS))
    new.save()
    totals.save()
    for stored, sign in (old, -1), (new, 1):
        if stored and stored.group_key:
            _add_to_group(stored, sign)


def refresh_storage_totals() -> None:
    """Makes the cache's missing rows, and sums the oldest afresh, so that no mistake in one can last."""
    stale = Q(stored_totals=None) | Q(stored_totals__counted_at__lt=timezone.now() - RECOUNT_AFTER)
    for project_id in list(Scope.objects.projects().filter(stale).values_list("pk", flat=True)[:_RECOUNTED_AT_ONCE]):
        with transaction.atomic():
            locks.lock(locks.SITE, shared=True)  # so that the project is not deleted meanwhile
            _lock_totals(project_id)
            if Scope.objects.filter(pk=project_id).exists():
                sum_projects([project_id])[project_id].save()
                _recount_groups(project_id)


def _add_to_group(stored: RunSize, sign: int) -> None:
    group, _ = GroupSize.objects.get_or_create(key=stored.group_key, defaults={"project_id": stored.project_id})
    for column in _SIZE_COLUMNS:
        setattr(group, column, max(0, getattr(group, column) + sign * getattr(stored, column)))
    group.save()


def _recount_groups(project_id: int) -> None:
    members = RunSize.objects.filter(project=project_id, size__gt=0).exclude(group_key="")
    sums = members.values_list("group_key").annotate(*(Sum(column) for column in _SIZE_COLUMNS))
    groups = [
        GroupSize(key=key, project_id=project_id, **dict(zip(_SIZE_COLUMNS, map(int, sizes), strict=True)))
        for key, *sizes in sums
    ]
    GroupSize.objects.filter(project=project_id).delete()
    GroupSize.objects.bulk_create(groups, batch_size=1000)


def _lock_totals(project_id: int) -> None:
    locks.lock(f"storage-totals:{project_id}")


def _add(totals: ProjectStorage, account_id: int, sizes: Iterable[int]) -> None:
    """`sizes` are in the order of `RUN_KINDS`."""
    account = str(account_id)
    for kind, size in zip(RUN_KINDS, sizes, strict=True):
        totals.size += size
        totals.by_kind[kind] = totals.by_kind.get(kind, 0) + size
        totals.by_account[account] = totals.by_account.get(account, 0) + size
    if not totals.by_account[account]:
        del totals.by_account[account]
