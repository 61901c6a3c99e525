"""Works out which departments and projects have ended. Nothing that a site file states changes when one does."""

from collections import defaultdict
from datetime import date

from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from tenants.services import audit


def update_ends() -> None:
    """Sets every scope's `earliest_end` and `has_ended`. Hold the site's lock."""
    today = timezone.now().date()
    rows = Scope.objects.values_list("pk", "path", "ends", "earliest_end", "has_ended", named=True)
    own_ends = {row.pk: row.ends for row in rows if row.ends}
    ids_by_end: dict[date | None, set[int]] = defaultdict(set)
    ended_or_reopened = []
    for row in rows:
        end = min((own_ends[pk] for pk in lineage_of(row.path) if pk in own_ends), default=None)
        has_ended = end is not None and end <= today
        if (end, has_ended) != (row.earliest_end, row.has_ended):
            ids_by_end[end].add(row.pk)
        if has_ended != row.has_ended:
            ended_or_reopened.append(row.pk)
    for end, ids in ids_by_end.items():
        has_ended = end is not None and end <= today
        Scope.objects.filter(pk__in=ids).update(earliest_end=end, has_ended=has_ended)
    audit.record_all(
        audit.build_entry(
            Principal.system(), f"{scope.kind}.{'end' if scope.has_ended else 'reopen'}", scope.name, scope
        )
        for scope in Scope.objects.filter(pk__in=ended_or_reopened).without_rules().order_by("path")
    )
