"""The form that asks "what if?".

A site can have thousands of quotas, so the form shows one department's in one pool. A row that has been edited stays
in the form when others are shown, and so one what-if can change several departments and pools.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django import forms
from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone

from core.http.form_fields import SelectField, TextField, YesNoField
from core.http.pagination import text_search
from core.http.routes import ID_PATTERN
from portal.models import WhatIf
from portal.simulator.history import replayed_nodes
from portal.whatif.changes import Changes, QuotaKey
from portal.whatif.resolving import organised_branches
from portal.whatif.specs import DEFAULT_DAYS
from quotas.models import Pool, Quota
from quotas.views.branch_form import QUOTA_COLUMNS, quota_form_values
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.forms import SpecForm

MAX_ROWS = 40  # beside those that have been edited
_QUOTA_FIELD = re.compile(f"(?:{'|'.join(QUOTA_COLUMNS)})-({ID_PATTERN})-({ID_PATTERN})")


def quota_field(column: str, key: QuotaKey) -> str:
    return f"{column}-{key[0]}-{key[1]}"


def nodes_field(pool_id: int) -> str:
    return f"nodes-{pool_id}"


def fields_to_repeat(what_if: WhatIf) -> dict[str, str]:
    """The values with which the form asks the same again."""
    changes = Changes.of(what_if)
    values = {
        "department": what_if.scope.name_if(Scope.Kind.DEPARTMENT) or "",
        "pool": changes.pool_names[0],
        "since": f"{what_if.since:%Y-%m-%d}",
        "until": f"{what_if.until:%Y-%m-%d}" if what_if.created_at - what_if.until > timedelta(minutes=1) else "",
    }
    values["scale_quotas"] = str(any(change.scales_quotas for change in changes.nodes)).lower()
    values |= {nodes_field(change.pool_id): str(change.after) for change in changes.nodes}
    for change in changes.quotas:
        typed = quota_form_values(Quota(**change.after)) if change.after else {}
        for column in change.changed_values or QUOTA_COLUMNS:
            values[quota_field(column, change.key)] = _as_text(typed.get(column))
    return values


@dataclass(frozen=True)
class QuotaRow:
    scope: Scope
    pool: Pool
    fields: list[forms.BoundField]
    saved: str  # the saved quota in words, if the row has been edited


class WhatIfForm(SpecForm):
    aliases = {"last": "since"}

    department = SelectField("Department")
    pool = SelectField("Pool")
    q = TextField("Name", max_length=200, widget=forms.TextInput({"type": "search"}))
    scale_quotas = YesNoField("Scale quotas", "Guarantees and limits change in proportion to the nodes.")
    since = TextField("From", "The start of that day, in UTC.", widget=forms.DateInput({"type": "date"}))
    until = TextField("Until", "Empty: until now.", widget=forms.DateInput({"type": "date"}))

    def __init__(self, request: HttpRequest, prefilled: Mapping[str, str]) -> None:
        """`prefilled` has the values of fields for a form that is being opened."""
        self.principal = principal_of(request)
        given: Mapping[str, Any] = request.POST if request.method == "POST" else prefilled
        self.branches = organised_branches(self.principal)
        self.pools = list(Pool.objects.visible_to(self.principal).in_use().order_by("pk"))
        self._scopes = Scope.objects.allowing(self.principal, Permission.ORGANISE).open()
        self.is_usable = bool(self.branches and self.pools)
        if not self.is_usable:
            super().__init__(request)
            return

        departments = self._scopes.departments().without_rules().in_tree_order()
        self.within = _named(departments, given.get("department"), default=self.branches[0])
        self.branch = next(branch for branch in self.branches if branch.pk in self.within.lineage)
        self.shown_pool = _named(self.pools, given.get("pool"), default=self.pools[0])
        self._shown_keys = [(scope.pk, self.shown_pool.pk) for scope in self._find_scopes(given.get("q", ""))]
        self._load_rows({*self._shown_keys, *_keys_in(given)})
        saved = self._saved_quotas | {nodes_field(pool.pk): replayed_nodes(pool).number for pool in self.pools}
        super().__init__(request, saved)
        self._add_fields(departments)
        self.merge_concurrent_edits()
        if self.is_bound:  # rows that were not in the page have their saved values
            self.data = {name: _as_text(value) for name, value in saved.items()} | dict(self.data.items())
        else:
            self.initial.update({"since": f"{timezone.now() - timedelta(days=DEFAULT_DAYS):%Y-%m-%d}", **prefilled})
            self.initial.update(department=self.within.name_if(Scope.Kind.DEPARTMENT), pool=self.shown_pool.name)

    @property
    def filters(self) -> str:
        """What chooses the rows. The Enter key sends back those that the page was shown with."""
        return " ".join(_as_text(self[name].value()) for name in ("pool", "department", "q"))

    @property
    def asks_for_rows(self) -> bool:
        """Enter shows other rows after a filter has been changed, and otherwise replays."""
        return "show" in self.data or self.data.get("enter", self.filters).split() != self.filters.split()

    def node_fields(self) -> list[forms.BoundField]:
        return [self[nodes_field(pool.pk)] for pool in self.pools]

    def shown_rows(self) -> list[QuotaRow]:
        return [self._row(key) for key in self._shown_keys]

    def edited_rows_elsewhere(self) -> list[QuotaRow]:
        return [self._row(key) for key in self._edited_keys() if key not in self._shown_keys]

    def document(self) -> dict[str, Any]:
        """Has only what was edited. It also points the paths of that document's errors at their fields."""
        aliases = dict(self.aliases)
        document: dict[str, Any] = {"pools": [], "departments": [], "projects": []}
        for pool in self.pools:
            name = nodes_field(pool.pk)
            if self._is_edited(name):
                aliases[f"pools.{len(document['pools'])}"] = name
                entry = {"name": pool.name, "nodes": self.cleaned_data[name]}
                document["pools"].append(entry | {"scale_quotas": self.cleaned_data["scale_quotas"] or None})
        entries: dict[int, tuple[str, dict[str, Any]]] = {}  # by scope id: its path, and its quotas by pool
        for key in self._edited_keys():
            scope, pool = self._rows[key]
            if scope.pk not in entries:
                section = document[f"{scope.kind}s"]
                entries[scope.pk] = f"{scope.kind}s.{len(section)}", {}
                section.append({"name": scope.name, "quota": entries[scope.pk][1]})
            path, quotas = entries[scope.pk]
            values = {column: self.cleaned_data[quota_field(column, key)] or None for column in QUOTA_COLUMNS}
            quotas[pool.name] = values if any(values.values()) else None
            aliases[path] = quota_field("guaranteed", key)
            aliases |= {f"{path}.quota.{pool.name}.{column}": quota_field(column, key) for column in QUOTA_COLUMNS}
        self.aliases = aliases
        document["department"] = self.branch.name_if(Scope.Kind.DEPARTMENT)
        return document | {name: self.cleaned_data[name] or None for name in ("since", "until")}

    def _find_scopes(self, text: str) -> list[Scope]:
        """All that have a quota inside the department if they fit, and otherwise its own row and the level below.

        A search also finds those that have no quota in the pool.
        """
        scopes = self._scopes.filter(path__startswith=self.within.path).exclude(parent=None).without_rules()
        text = text.strip()[:200]
        if text:
            scopes = scopes.filter(text_search(text, "name", "title"))
        else:
            scopes = scopes.filter(Q(pk=self.within.pk) | Q(pk__in=self.shown_pool.quotas.values("scope")))
        count = scopes.count()
        if count > MAX_ROWS and not text:
            scopes = scopes.filter(Q(pk=self.within.pk) | Q(parent=self.within))
        found = scopes.in_tree_order()[:MAX_ROWS]
        self.is_partial = len(found) < count
        self.indent = min((scope.depth for scope in found), default=0)
        return found

    def _load_rows(self, keys: set[QuotaKey]) -> None:
        """Drops the keys of what the principal does not administer, or what has gone since the form was opened."""
        scopes = self._scopes.exclude(parent=None).without_rules().in_bulk({scope_id for scope_id, _ in keys})
        pools = {pool.pk: pool for pool in self.pools}
        self._rows = {
            (scope_id, pool_id): (scopes[scope_id], pools[pool_id])
            for scope_id, pool_id in sorted(keys)
            if scope_id in scopes and pool_id in pools
        }
        quotas = Quota.objects.standing().filter(scope__in=scopes)
        values_by_key = {(quota.scope_id, quota.pool_id): quota_form_values(quota) for quota in quotas}
        self._saved_quotas: dict[str, object] = {
            quota_field(column, key): values_by_key.get(key, {}).get(column)
            for key in self._rows
            for column in QUOTA_COLUMNS
        }

    def _add_fields(self, departments: list[Scope]) -> None:
        choices = [(department.name, department.name) for department in departments]
        self.fields["department"].widget.choices = choices if self.branch.parent_id else [("", "All"), *choices]
        self.fields["pool"].widget.choices = [(pool.name, pool.name) for pool in self.pools]
        for pool in self.pools:
            name = nodes_field(pool.pk)
            self.fields[name] = TextField(f"Nodes in {pool.name}", f"Now {self._saved_values[name]}.")
            self.fields[name].widget.attrs["inputmode"] = "numeric"
        for key, (scope, pool) in self._rows.items():
            for column, default in QUOTA_COLUMNS.items():
                field = TextField(f"{column.capitalize()} of {scope.label} in {pool.name}")
                field.widget.attrs |= {"aria-label": field.label, "inputmode": "numeric"}
                if column != "guaranteed":  # an empty row means no quota, which is not a guarantee of 0
                    field.widget.attrs["placeholder"] = default
                self.fields[quota_field(column, key)] = field

    def _is_edited(self, name: str) -> bool:
        return _as_text(self[name].value()).strip() != _as_text(self._saved_values[name])

    def _edited_keys(self) -> list[QuotaKey]:
        return [key for key in self._rows if any(self._is_edited(quota_field(column, key)) for column in QUOTA_COLUMNS)]

    def _row(self, key: QuotaKey) -> QuotaRow:
        scope, pool = self._rows[key]
        saved = {column: self._saved_values[quota_field(column, key)] for column in QUOTA_COLUMNS}
        summary = ", ".join(f"{column} {value}" for column, value in saved.items() if value is not None)
        fields = [self[quota_field(column, key)] for column in QUOTA_COLUMNS]
        is_edited = any(self._is_edited(field.name) for field in fields)
        return QuotaRow(scope, pool, fields, (summary or "no quota") if is_edited else "")


def _named(rows: list[Any], name: str | None, default: Any) -> Any:
    return next((row for row in rows if row.name.lower() == (name or "").lower()), default)


def _keys_in(values: Mapping[str, object]) -> set[QuotaKey]:
    matches = filter(None, map(_QUOTA_FIELD.fullmatch, values))
    return {(int(match[1]), int(match[2])) for match in matches}


def _as_text(value: object) -> str:
    return "" if value is None else str(value)
