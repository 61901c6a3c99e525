"""Filters and exports the audit log, the same way for pages and API."""

import ipaddress
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from django.db.models import Q, TextField
from django.db.models.functions import Cast, Concat
from django.http import HttpRequest, StreamingHttpResponse
from pydantic import BeforeValidator, Field

from core.http.csv_exports import Row, csv_response, iterate_batches
from core.time_zones import ZoneName
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, AuditEntry
from tenants.models.audit import AuditQuerySet
from tenants.selectors.audit_targets import target_name_contains, targets_of
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import ScopedSpec
from turnwell.documents import escape_csv_formula
from turnwell.schema import Title, matches_pattern, parse_timestamp, single_line, timestamp_schema

_RARE = 5000
_COLUMNS = "at", "actor", "via", "address", "action", "target", "scope", "old", "new", "target_name", "times"

_Text = Annotated[str, single_line(254)]
_Address = Annotated[str, matches_pattern("[0-9A-Fa-f.:]{1,45}", "an IP address, or a part of one")]
_LocalMoment = Annotated[datetime, BeforeValidator(parse_timestamp), timestamp_schema]


class AuditFilter(ScopedSpec):
    q: _Text = Field("", description="Text in its actor, address, action, target, target's name or values.")
    actor: _Text = Field("", description="An account's name, or a part of one.")
    action: Title = Field("", description="Such as project.create; project for all of a kind; or a verb, like approve.")
    target: _Text = Field("", description="Text in its target, or in that workload's or experiment's name.")
    address: _Address | None = Field(None, description="The IP address that it came from, or a part of one.")
    since: _LocalMoment | None = Field(None, description="From this time on.")
    until: _LocalMoment | None = Field(None, description="Before this time.")
    time_zone: ZoneName = Field(
        "UTC", description="Of the times in the reply, and of `since` and `until` unless they name their own."
    )

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)


def parse_filter(principal: Principal, query: Mapping[str, object]) -> AuditFilter:
    principal.require_somewhere(Permission.READ_AUDIT)
    return AuditFilter.parse(dict(query))


def search(principal: Principal, asked: AuditFilter) -> AuditQuerySet:
    rows = AuditEntry.objects.visible_to(principal)
    for lookup, moment in ("at__gte", asked.since), ("at__lt", asked.until):
        if moment:
            rows = rows.filter(Q((lookup, moment.replace(tzinfo=moment.tzinfo or asked.zone))))
    if asked.q:
        in_columns = Q(actor__icontains=asked.q) | Q(address__icontains=asked.q) | Q(action__icontains=asked.q)
        rows = rows.alias(values_text=Concat(Cast("old", TextField()), Cast("new", TextField())))
        rows = rows.filter(in_columns | Q(values_text__icontains=asked.q) | target_name_contains(asked.q))
    if asked.actor:
        rows = rows.filter(_by_actor(asked.actor))
    if asked.action:
        rows = rows.filter(_by_action(asked.action.lower()))
    if asked.target:
        rows = rows.filter(target_name_contains(asked.target))
    if asked.address:
        rows = rows.filter(_by_address(asked.address))
    if asked.project or asked.department:
        rows = rows.filter(scope__path__startswith=resolve_scope(principal, asked).path)
    return rows.select_related("scope")


def _by_actor(text: str) -> Q:
    """An account's whole name means that account alone: ann@example.com is not also joann@example.com."""
    return Q(actor__iexact=text) if Account.objects.called(text).exists() else Q(actor__icontains=text)


def _by_action(text: str) -> Q:
    alike = Q(action=text) | Q(action__startswith=f"{text}.")
    # Looking for the newest of a rare action, the database would pass over all the others.
    rare = list(AuditEntry.objects.filter(alike).values_list("pk", flat=True)[:_RARE])
    if not rare:
        return Q(action__contains=text)
    return Q(pk__in=rare) if len(rare) < _RARE else alike


def _by_address(text: str) -> Q:
    try:
        return Q(address=str(ipaddress.ip_address(text)))
    except ValueError:
        return Q(address__icontains=text)


def export(request: HttpRequest, principal: Principal, asked: AuditFilter) -> StreamingHttpResponse:
    batches = (_as_rows(principal, entries, asked.zone) for entries in iterate_batches(search(principal, asked)))
    return csv_response(request, _COLUMNS, batches, {"Content-Disposition": 'attachment; filename="audit.csv"'})


def _as_rows(principal: Principal, entries: Sequence[AuditEntry], zone: ZoneInfo) -> Iterator[Row]:
    targets = targets_of(principal, entries)
    for entry in entries:
        at = entry.at.astimezone(zone).isoformat()
        cells = at, entry.actor, entry.via, entry.address or "", entry.action, entry.target, entry.scope.label
        changes = (json.dumps(values, ensure_ascii=False) for values in (entry.old, entry.new))
        yield [*map(escape_csv_formula, cells), *changes, escape_csv_formula(targets[entry.pk].name), entry.times]
