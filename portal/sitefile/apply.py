"""Applies a site file: all or nothing, through the same services as the pages."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from django.db import transaction

from core.db import locks
from core.db.remote_checks import atomic_with_remote_checks
from events.services.outbound import save_outbound
from events.services.webhooks import save_webhook_from_site_file
from portal.preview.comparison import Comparison, Preview
from portal.sitefile.changes import unchanged_entries
from portal.sitefile.export import require_something_to_manage
from portal.sitefile.misplaced_entries import refuse_accidental_site_copies
from portal.sitefile.specs import SiteFile, parents_first, parse_site
from quotas.selectors.pool_warnings import pool_warnings
from quotas.services.branches import reorganising
from quotas.services.new_projects import NewProjects
from quotas.services.outdated_prices import without_outdated_prices
from quotas.services.pools import save_cluster, save_pool
from quotas.services.prices import set_currency
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.models import AuditEntry, Installation, Scope
from tenants.services.access import save_access
from tenants.services.audit import entries_from_now
from tenants.services.dependents import checking_dependents_at_the_end
from tenants.services.providers import save_provider
from tenants.services.role_changes import RoleChanges
from tenants.services.roles import save_role
from tenants.services.saving import SaveMode
from turnwell.errors import FieldErrors, errors_under
from turnwell.previews import Risk
from workloads.services.catalog import save_environment, save_preset, save_template
from workloads.services.data import save_data_source

MAX_ENDED_WARNINGS = 10
_ROLE_CHANGES = "role.grant", "role.revoke", "role.set-until"


@dataclass(frozen=True)
class Applied:
    dry_run: bool
    changes: list[AuditEntry]  # roles on the whole site first, then other revocations, then the rest as they were made
    warnings: list[str]
    is_harmful: bool


def apply_site(principal: Principal, document: object, *, dry_run: bool = False) -> Applied:
    require_something_to_manage(principal)
    return _apply(principal, parse_site(document), dry_run)


@atomic_with_remote_checks
def _apply(principal: Principal, site: SiteFile, dry_run: bool) -> Applied:
    entries = entries_from_now(principal)
    with ExitStack() as sharing:
        sharing.enter_context(locks.deferring_site_lock())
        saver = _Saver(principal, site, take_site=sharing.close)
        comparison = Comparison(principal, saver.risk)
        with checking_dependents_at_the_end(principal):
            saver.save()

    changes = sorted(entries.prefetch_related("scope").order_by("pk"), key=_urgency)
    preview = comparison.preview() if changes else Preview([])
    warnings = pool_warnings() if principal.is_administrator else []
    transaction.set_rollback(dry_run)
    return Applied(dry_run, changes, warnings + preview.sentences + saver.warnings, preview.is_harmful)


def _urgency(change: AuditEntry) -> int:
    """A role whose `project` was forgotten holds on the whole site, and must not be lost in a long difference."""
    if change.action in _ROLE_CHANGES and change.scope.kind == Scope.Kind.SITE:
        return 0
    return 1 if change.action == "role.revoke" else 2


class _Saver:
    def __init__(self, principal: Principal, site: SiteFile, take_site: Callable[[], None]) -> None:
        """`take_site` ends the sharing of the site's lock, so submissions and passes wait from then on."""
        self.principal = principal
        self.take_site = take_site
        self.site = site
        self.unchanged = unchanged_entries(principal, site)
        self.scopes = dict(self.unchanged.scopes)  # by their paths in the file
        self.new_currency = site.currency if site.currency != Installation.objects.get().currency else None
        self.roles = RoleChanges(principal)
        self.price_warnings: list[str] = []

    @property
    def reorganises(self) -> bool:
        sections = "clusters", "pools", "departments", "projects"
        return bool(self.new_currency or self.site.policy) or any(self._changed(section) for section in sections)

    @property
    def risk(self) -> Risk:
        return Risk.WORK | Risk.ACCESS if self.reorganises else Risk.ACCESS

    @property
    def warnings(self) -> list[str]:
        ended = self.roles.warnings
        if len(ended) > MAX_ENDED_WARNINGS:
            ended = [*ended[:MAX_ENDED_WARNINGS], f"Nor do {len(ended) - MAX_ENDED_WARNINGS:,} more such entries."]
        return self.price_warnings + ended

    def save(self) -> None:
        refuse_accidental_site_copies(self.principal, self.site)
        if self.reorganises:
            self._save_organisation()
        self.take_site()
        if self.site.outbound:  # before the buckets and webhooks that need it
            save_outbound(self.principal, self.site.outbound)
        self._save_each("environments", save_environment)
        self._save_each("presets", save_preset)
        self._save_each("data_sources", save_data_source)
        self._save_each("templates", save_template)
        self._save_each("providers", save_provider)
        self._save_each("roles", save_role)
        self._save_roles()
        self._save_each("webhooks", save_webhook_from_site_file)
        if self.site.access:
            with errors_under("access"):
                save_access(self.principal, self.site.access)

    def _save_organisation(self) -> None:
        with reorganising(self.principal) as changes:
            changes.paths |= {scope.pk: f"{path}." for path, scope in self.scopes.items()}
            with_policy = [department.name for department in self.site.departments if department.policy]
            changes.rules.add_policies_in_input(site_policy=bool(self.site.policy), departments=with_policy)
            if self.new_currency or self._changed("clusters") or self._changed("pools"):
                self.take_site()  # since passes write the rows of pools too
            if self.new_currency:
                set_currency(self.principal, self.new_currency)
            self._save_each("clusters", save_cluster)
            self._save_each("pools", self._save_pool)
            if self.site.policy:
                changes.save_site_policy(self.site.policy)
            departments = self._changed("departments")
            for index in parents_first(self.site.departments):
                path = f"departments.{index}"
                if path in departments:
                    self.scopes[path] = changes.save(departments[path], SaveMode.CREATE_OR_UPDATE, path)
            projects = self._changed("projects")
            if projects:
                self.scopes |= NewProjects(changes).create(projects)
            for path, project in projects.items():
                if path not in self.scopes:
                    self.scopes[path] = changes.save(project, SaveMode.CREATE_OR_UPDATE, path)
            self.take_site()

    def _save_pool(self, principal: Principal, entry: PoolSpec, saving: SaveMode) -> None:
        current, warnings = without_outdated_prices(entry)
        save_pool(principal, current, saving)
        self.price_warnings += warnings

    def _save_roles(self) -> None:
        listed = {
            path: entry.members
            for section in ("departments", "projects")
            for path, entry in self._entries(section).items()
            if entry.members is not None
        }
        # Read again, since a department that has moved has taken along what lies inside it.
        scopes = Scope.objects.without_rules().in_bulk([self.scopes[path].pk for path in listed])
        for path, members in listed.items():
            self.roles.set_members(scopes[self.scopes[path].pk], members, f"{path}.members")
        self.roles.set_holders(self.site.people, self.site.groups)
        self.roles.save()

    def _save_each(self, section: str, save: Callable[[Principal, Any, SaveMode], object]) -> None:
        problems = FieldErrors()
        for path, entry in self._changed(section).items():
            with problems.under(path):
                save(self.principal, entry, SaveMode.CREATE_OR_UPDATE)
        problems.raise_if_any()

    def _entries(self, section: str) -> dict[str, Any]:
        return {f"{section}.{index}": entry for index, entry in enumerate(getattr(self.site, section))}

    def _changed(self, section: str) -> dict[str, Any]:
        return {path: entry for path, entry in self._entries(section).items() if path not in self.unchanged.paths}
