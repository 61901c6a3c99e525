"""Says how the site differs from its files. It only reads, so it takes no lock and works with a viewer's token."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from events.services.webhooks import has_address
from portal.sitefile.changes import is_unchanged
from portal.sitefile.entries import (
    BRANCH_SECTIONS,
    GRANTS,
    SCOPED_SECTIONS,
    Entry,
    entries_of,
    find_rows,
    label_of,
    saved_entries,
)
from portal.sitefile.fields import as_document, given_fields, quota_of, value_at
from portal.sitefile.file_sets import FileSet
from portal.sitefile.hidden_fields import HiddenFields
from portal.sitefile.listed_roles import WHOLE_SITE, RoleKey
from portal.sitefile.prune_plan import PrunePlan
from portal.sitefile.pruning import Pruner
from portal.sitefile.records import FileRecords, RowKey
from portal.sitefile.specs import SINGLE_VALUE_SECTIONS
from quotas.models.clusters import DEFAULT_CLUSTER
from quotas.services.outdated_prices import without_outdated_prices
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from tenants.specs.members import format_moment
from turnwell.errors import Forbidden, Invalid
from turnwell.references import Reference
from turnwell.schema import Spec
from workloads.services.data import FIXED_FIELDS

_SECTIONS_OF_BRANCHES = *BRANCH_SECTIONS, *SCOPED_SECTIONS, "roles"  # all others are the whole site's
_NEVER_SHOWN = "url", "command", "env", "workload", "pod_patch", "annotations", "fabric"  # people put secrets in these
_NAMES = "department", "parent", "cluster", "client_secret", "url_secret", "signing_secret", "prometheus.token"
_DEFAULT_NAMES = {"department": DEFAULT_DEPARTMENT, "cluster": DEFAULT_CLUSTER}
_MAX_SHOWN_LENGTH = 200


@dataclass(frozen=True)
class Difference:
    file: str  # empty for what no file holds any more
    target: str
    field: str  # empty if the difference is in the whole of the target
    detail: str


@dataclass(frozen=True)
class SiteRole:
    holder: str
    role: str
    until: datetime | None


@dataclass(frozen=True)
class Drift:
    differences: list[Difference]
    site_roles: list[SiteRole]  # that no file holds
    warnings: list[str]

    @property
    def differs(self) -> bool:
        return bool(self.differences)


def check_files(principal: Principal, document: object) -> Drift:
    """The site differs if applying the files would change it, in anything that the principal may read."""
    principal.require_somewhere(Permission.VIEW)
    files = FileSet(document)
    for section, value in files.site:
        if value and section not in _SECTIONS_OF_BRANCHES and not principal.can_everywhere(Permission.VIEW):
            raise Forbidden(f"To check `{section}`, use a token that has the role viewer on the whole site.")
    return _DriftFinder(principal, files).find()


class _DriftFinder:
    def __init__(self, principal: Principal, files: FileSet) -> None:
        self.principal = principal
        self.files = files
        self.records = FileRecords(principal, files)
        self.plan = PrunePlan(self.records)
        self.hidden = HiddenFields(principal)
        self.warnings: list[str] = []
        self._sees_the_site = principal.can_everywhere(Permission.VIEW)
        self._missing = (
            "It is not on the site." if self._sees_the_site else "It is not in what you may see of the site."
        )

    def find(self) -> Drift:
        with self.files.locating_errors(self.plan.added_labels):
            entries = entries_of(self.plan.build_site())
        pruner = Pruner(self.principal, self.plan)
        removals = pruner.preview()
        differences = [*self._compare_entries(entries), *self._compare_roles(removals)]
        for key in removals:
            label = label_of(key.section, self.records.dropped[key])
            differences.append(Difference("", label, "", "A file made it, and none holds it any more."))
        warnings = self.hidden.warnings + self.warnings + pruner.warnings
        return Drift(differences, list(self._site_roles_of_no_file()), warnings)

    def _compare_entries(self, entries: list[Entry]) -> Iterator[Difference]:
        branches = self.records.branches
        added = [entry for entry in entries if entry.path in self.plan.added_labels]
        rows = self.records.rows | find_rows(added, branches)
        rows = {path: row for path, row in rows.items() if self.principal.can(Permission.VIEW, branches.scope_of(row))}
        rows_by_section = defaultdict(list)
        for entry in entries:
            if entry.path in rows:
                rows_by_section[entry.section].append(rows[entry.path])
        saved = {section: saved_entries(section, found, full=True) for section, found in rows_by_section.items()}
        for entry in entries:
            row = rows.get(entry.path)
            if row:
                yield from self._compare_fields(entry, row, saved[entry.section][row.pk])
            else:
                yield Difference(self.files.file_of(entry.path), entry.label, "", self._missing)

    def _compare_fields(self, entry: Entry, row: Any, saved: Mapping[str, Any]) -> Iterator[Difference]:
        spec = entry.spec
        if entry.section == "pools":
            spec, warnings = without_outdated_prices(spec)
            self.warnings += warnings if self._sees_the_site else []
        if entry.section in BRANCH_SECTIONS and is_unchanged(spec, saved):
            return
        resets = self.plan.resets.get(RowKey(entry.section, row.pk), {})
        document = spec.model_dump(mode="json", exclude_unset=True)
        hidden = {
            field
            for field in given_fields(entry.section, spec)
            if field not in resets and self.hidden.hides(entry.section, row, field, value_at(document, field))
        }
        for field in _differing_fields(entry.section, spec, row, saved, hidden):
            detail = _describe(field, value_at(saved, field), value_at(document, field), is_reset=field in resets)
            yield Difference(self.files.file_of(entry.path), entry.label, field, detail)

    def _compare_roles(self, removals: list[RowKey]) -> Iterator[Difference]:
        roles = self.records.roles
        held = {key: role for key, role in roles.held.items() if self._may_see(role.scope_path)}
        for key, listed in roles.listed.items():
            file = self.files.file_of(listed.entry_path)
            if key not in held:
                yield Difference(file, str(key), "", self._missing)
            elif held[key].until != listed.until:
                ends = [format_moment(until) if until else "none" for until in (held[key].until, listed.until)]
                yield Difference(file, str(key), "until", f"The site has {ends[0]}, and the file {ends[1]}.")
        pruned_ids = {key.row_id for key in removals if key.section == GRANTS}
        for key, role in held.items():
            entry_path = roles.entry_that_replaces(key)
            if entry_path and role.grant_id not in pruned_ids:
                yield Difference(self.files.file_of(entry_path), str(key), "", "The file's list does not have it.")

    def _site_roles_of_no_file(self) -> Iterator[SiteRole]:
        roles = self.records.roles
        for key, role in roles.held.items() if self._sees_the_site else ():
            if key.place == WHOLE_SITE and not self._is_held_by_a_file(key, role.grant_id):
                yield SiteRole(key.holder, key.role, role.until)

    def _is_held_by_a_file(self, key: RoleKey, grant_id: int) -> bool:
        return key in self.records.roles.listed or bool(self.records.other_holders(RowKey(GRANTS, grant_id)))

    def _may_see(self, scope_path: str) -> bool:
        return self._sees_the_site or self.principal.can(Permission.VIEW, Scope(path=scope_path))


def _describe(field: str, saved: Any, given: Any, *, is_reset: bool) -> str:
    if is_reset:
        return "A file set it, and none holds it any more."
    if field == quota_of(field):
        return "The site has this quota, and the file removes it." if saved else "The site has no such quota."
    if field in _NEVER_SHOWN:
        return "The site has another value."
    return f"The site has {_shown(saved)}, and the file {_shown(given)}."


def _differing_fields(section: str, spec: Spec, row: Any, saved: Mapping[str, Any], hidden: set[str]) -> Iterator[str]:
    given = {field: value for field, value in given_fields(section, spec).items() if field not in hidden}
    if spec.given("quota") == {"quota": None}:
        given |= dict.fromkeys(f"quota.{pool.lower()}" for pool in saved["quota"])
    for field, value in given.items():
        quota = quota_of(field)
        present = value_at(saved, field)
        if field == quota:
            matches = value == present
        elif quota and not value_at(saved, quota):
            matches = True  # the whole quota is reported
        elif section == "webhooks" and field == "url":
            matches = has_address(row, value) if value else not present
        elif value is None:
            matches = _is_default(section, field, row, present)
        else:
            matches = value == present or _comparable(field, value) == _comparable(
                field, _parsed(section, spec, saved, field)
            )
        if not matches:
            yield field


def _is_default(section: str, field: str, row: Any, present: Any) -> bool:
    is_fixed = section == "data_sources" and (field == "kind" or (row.is_claim and field in FIXED_FIELDS))
    if present is None or field == "earlier_price" or is_fixed:
        return True  # null leaves these as they are
    if field in _DEFAULT_NAMES:
        return bool(present.lower() == _DEFAULT_NAMES[field])
    return value_at(saved_entries(section, [row], full=False)[row.pk], field) is None


def _parsed(section: str, spec: Spec, saved: Mapping[str, Any], field: str) -> Any:
    """The saved value as the spec would read it, so that 1h equals 60m. None if the spec would not take it."""
    identity = {} if section in SINGLE_VALUE_SECTIONS else spec.given("name", "email")
    with suppress(Invalid):
        parsed = type(spec).parse(identity | as_document({field: value_at(saved, field)}))
        return given_fields(section, parsed).get(field)
    return None


def _comparable(field: str, value: Any) -> Any:
    """The value without what makes no difference once it is saved."""
    if isinstance(value, Spec):
        value = value.model_dump(exclude_defaults=True, exclude_none=True)
    if value in (None, "", [], {}) or value is False or (field == "gpus" and value == 0):
        return None
    if field == "credential":
        return Reference.parse(value).name.lower()
    if field == "approval.pools":
        return {name.lower() for name in value}
    if isinstance(value, list):
        return [item.model_dump(exclude_none=True) if isinstance(item, Spec) else item for item in value]
    return value.lower() if field in _NAMES else value


def _shown(value: Any) -> str:
    if value is None:
        return "none"
    text = value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[:_MAX_SHOWN_LENGTH]}..."
