"""Filters and exports the audit log, the same way for pages and API."""

import csv
import json
from collections.abc import Mapping

from django.db.models import Q
from django.http import HttpResponse

from tenants.entries import AuditFilter
from tenants.models import AuditEntry
from tenants.models.audit import AuditQuerySet
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services.scopes import scope_of
from turnwell.documents import inert
from turnwell.errors import Invalid

MAX_EXPORT = 200_000
_RARE = 5000


def search(principal: Principal, query: Mapping[str, object]) -> AuditQuerySet:
    principal.require_somewhere(Permission.READ_AUDIT)
    asked = AuditFilter.parse({key: value for key, value in query.items() if value})
    lookups = {
        "actor__iexact": asked.actor,
        "target__icontains": asked.target,
        "address": asked.address,
        "at__gte": asked.since,
        "at__lt": asked.until,
    }
    rows = AuditEntry.objects.visible_to(principal).filter(**{key: value for key, value in lookups.items() if value})
    if action := asked.action.lower():
        alike = Q(action=action) | Q(action__startswith=f"{action}.")
        # Looking for the newest of a rare action, the database would pass over all the others.
        rare = list(AuditEntry.objects.filter(alike).values_list("pk", flat=True)[:_RARE])
        rows = rows.filter(pk__in=rare) if len(rare) < _RARE else rows.filter(alike)
    if asked.project or asked.department:
        rows = rows.filter(scope__path__startswith=scope_of(principal, asked).path)
    return rows.select_related("scope")


def export(rows: AuditQuerySet) -> HttpResponse:
    if rows[MAX_EXPORT:].exists():
        raise Invalid.at("", f"An export holds at most {MAX_EXPORT:,} entries. Narrow it with `since` and `until`.")
    headers = {"Content-Disposition": 'attachment; filename="audit.csv"'}
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    writer = csv.writer(response)
    writer.writerow(["at", "actor", "via", "address", "action", "target", "scope", "old", "new"])
    for row in rows.order_by("pk").iterator():
        changes = (json.dumps(values, ensure_ascii=False) for values in (row.old, row.new))
        cells = row.at.isoformat(), row.actor, row.via, row.address or "", row.action, row.target, row.scope.label
        writer.writerow([*map(inert, cells), *changes])
    return response
