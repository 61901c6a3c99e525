"""Filters and exports the audit log, in the same way for pages and for the API."""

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
from core.http.pagination import text_search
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

_RARE_ACTION_LIMIT = 5000  # entries
_CSV_HEADINGS = ("at", "actor", "via", "address", "action", "target", "scope", "old", "new", "target_name", "times")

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
        "UTC", description="The zone of the response's times, and of `since` and `until` unless they name their own."
    )

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    def with_zone(self, moment: datetime) -> datetime:
        return moment.replace(tzinfo=moment.tzinfo or self.zone)


def parse_audit_filter(principal: Principal, parameters: Mapping[str, object]) -> AuditFilter:
    principal.require_somewhere(Permission.READ_AUDIT)
    return AuditFilter.parse(dict(parameters))


def search_entries(principal: Principal, spec: AuditFilter) -> AuditQuerySet:
    entries = AuditEntry.objects.visible_to(principal)
    if spec.since:
        entries = entries.filter(at__gte=spec.with_zone(spec.since))
    if spec.until:
        entries = entries.filter(at__lt=spec.with_zone(spec.until))
    if spec.q:
        entries = entries.alias(values_text=Concat(Cast("old", TextField()), Cast("new", TextField())))
        in_columns = text_search(spec.q, "actor", "address", "action", "values_text")
        entries = entries.filter(in_columns | target_name_contains(spec.q))
    if spec.actor:
        entries = entries.filter(_by_actor(spec.actor))
    if spec.action:
        entries = entries.filter(_by_action(spec.action.lower()))
    if spec.target:
        entries = entries.filter(target_name_contains(spec.target))
    if spec.address:
        entries = entries.filter(_by_address(spec.address))
    if spec.project or spec.department:
        entries = entries.filter(scope__path__startswith=resolve_scope(principal, spec).path)
    return entries.select_related("scope")


def export_entries(request: HttpRequest, principal: Principal, spec: AuditFilter) -> StreamingHttpResponse:
    batches = (_csv_rows(principal, batch, spec.zone) for batch in iterate_batches(search_entries(principal, spec)))
    return csv_response(request, _CSV_HEADINGS, batches, {"Content-Disposition": 'attachment; filename="audit.csv"'})


def _by_actor(text: str) -> Q:
    """An account's whole name means that account alone: ann@example.com does not also find joann@example.com."""
    return Q(actor__iexact=text) if Account.objects.called(text).exists() else Q(actor__icontains=text)


def _by_action(text: str) -> Q:
    """Matches a whole action or its noun. If no entry has either, matches any part of an action."""
    action_or_noun = Q(action=text) | Q(action__startswith=f"{text}.")
    # To find the newest entries of a rare action, the database would scan all the others. So those are named by id.
    ids = list(AuditEntry.objects.filter(action_or_noun).values_list("pk", flat=True)[:_RARE_ACTION_LIMIT])
    if not ids:
        return Q(action__contains=text)
    return Q(pk__in=ids) if len(ids) < _RARE_ACTION_LIMIT else action_or_noun


def _by_address(text: str) -> Q:
    try:
        return Q(address=str(ipaddress.ip_address(text)))
    except ValueError:
        return Q(address__icontains=text)


def _csv_rows(principal: Principal, entries: Sequence[AuditEntry], zone: ZoneInfo) -> Iterator[Row]:
    targets = targets_of(principal, entries)
    for entry in entries:
        at = entry.at.astimezone(zone).isoformat()
        texts = (at, entry.actor, entry.via, entry.address or "", entry.action, entry.target, entry.scope.label)
        yield [
            *map(escape_csv_formula, texts),
            json.dumps(entry.old, ensure_ascii=False),
            json.dumps(entry.new, ensure_ascii=False),
            escape_csv_formula(targets[entry.pk].name),
            entry.times,
        ]
