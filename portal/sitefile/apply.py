"""Applies a site file: all or nothing, through the same services as the pages."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction

from core.db import locks
from core.db.remote_checks import atomic_with_remote_checks
from events.services.outbound import save_outbound
from events.services.webhooks import save_webhook_from_site_file
from portal.preview.comparison import ChangePreview, Comparison
from portal.sitefile.changes import find_unchanged_entries
from portal.sitefile.export import require_something_to_manage
from portal.sitefile.file_sets import FileSet
from portal.sitefile.misplaced_entries import refuse_accidental_site_copies
from portal.sitefile.prune_plan import PrunePlan
from portal.sitefile.pruning import Pruner
from portal.sitefile.records import FileRecords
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

MAX_ROLE_WARNINGS = 10
_ROLE_ACTIONS = "role.grant", "role.revoke", "role.set-until"


@dataclass(frozen=True)
class ApplyResult:
    dry_run: bool
    changes: list[AuditEntry]  # roles on the whole site first, then other revocations, then the rest as they were made
    warnings: list[str]
    is_harmful: bool
    other_files: list[str]  # of the same repository, which have made something and were not given


def apply_site(principal: Principal, document: object, *, dry_run: bool = False) -> ApplyResult:
    """Applies one document that has no path, so nothing that it makes is ever pruned."""
    require_something_to_manage(principal)
    return _apply_document(principal, parse_site(document), dry_run=dry_run)


def apply_files(principal: Principal, document: object, *, dry_run: bool = False) -> ApplyResult:
    """Applies `SiteFiles` as one change, and records what each file has made."""
    require_something_to_manage(principal)
    return _apply_files(principal, FileSet(document), dry_run=dry_run)


@atomic_with_remote_checks
def _apply_document(principal: Principal, site: SiteFile, *, dry_run: bool) -> ApplyResult:
    with _sharing_site_lock() as lock_exclusively:
        result = _SiteFileSaver(principal, site, lock_exclusively).apply(dry_run=dry_run)
    transaction.set_rollback(dry_run)
    return result


@atomic_with_remote_checks
def _apply_files(principal: Principal, files: FileSet, *, dry_run: bool) -> ApplyResult:
    with _sharing_site_lock() as lock_exclusively:
        records = FileRecords(principal, files)
        plan = PrunePlan(records)
        pruner = Pruner(principal, plan)
        if records.knows_all_rows and not dry_run:
            records.save(pruner.outcomes)  # before submissions have to wait
        with files.locating_errors(plan.added_labels):
            result = _SiteFileSaver(principal, plan.build_site(), lock_exclusively, pruner).apply(dry_run=dry_run)
    if not (records.knows_all_rows or dry_run):
        records.save(pruner.outcomes)
    transaction.set_rollback(dry_run)
    warnings = [*map(files.naming_files, result.warnings), *pruner.warnings]
    return replace(result, warnings=warnings, other_files=records.other_paths())


@contextmanager
def _sharing_site_lock() -> Iterator[Callable[[], None]]:
    """Yields a function that takes the lock exclusively."""
    with ExitStack() as shared_lock:
        shared_lock.enter_context(locks.deferring_site_lock())
        yield shared_lock.close


def _display_order(change: AuditEntry) -> int:
    """A role whose `project` was forgotten applies to the whole site, so it must not be missed in a long list."""
    if change.action in _ROLE_ACTIONS and change.scope.kind == Scope.Kind.SITE:
        return 0
    return 1 if change.action == "role.revoke" else 2


class _SiteFileSaver:
    def __init__(
        self, principal: Principal, site: SiteFile, lock_exclusively: Callable[[], None], pruner: Pruner | None = None
    ) -> None:
        """The site's lock is only shared at first, so that work goes on while departments and projects are written.

        `lock_exclusively` takes the lock exclusively. Submissions and scheduling cycles wait from then on.
        """
        self.principal = principal
        self.lock_exclusively = lock_exclusively
        self.site = site
        self.pruner = pruner
        self.unchanged = find_unchanged_entries(principal, site)
        self.scopes = dict(self.unchanged.scopes)  # by their paths in the file
        self.new_currency = site.currency if site.currency != Installation.objects.get().currency else None
        self.role_changes = RoleChanges(principal)
        self.price_warnings: list[str] = []

    @property
    def reorganises(self) -> bool:
        if self.pruner and self.pruner.reorganises:
            return True
        sections = "clusters", "pools", "departments", "projects"
        return bool(self.new_currency or self.site.policy) or any(self._changed_specs(section) for section in sections)

    @property
    def risk(self) -> Risk:
        return Risk.WORK | Risk.ACCESS if self.reorganises else Risk.ACCESS

    @property
    def warnings(self) -> list[str]:
        role_warnings = self.role_changes.warnings
        warnings = self.price_warnings + role_warnings[:MAX_ROLE_WARNINGS]
        omitted_count = len(role_warnings) - MAX_ROLE_WARNINGS
        if omitted_count > 0:
            warnings.append(f"Nor do {omitted_count:,} more such entries.")
        return warnings

    def apply(self, *, dry_run: bool) -> ApplyResult:
        audit_entries = entries_from_now(self.principal)
        comparison = Comparison(self.principal, self.risk)
        with checking_dependents_at_the_end(self.principal):
            self._save()
            if self.pruner:
                self.pruner.delete(audit_entries)
        changes = list(audit_entries.prefetch_related("scope").order_by("pk"))
        if self.pruner:
            for change in changes:
                change.scope = self.pruner.former_scopes.get(change.pk, change.scope)
        changes.sort(key=_display_order)
        preview = comparison.preview() if changes else ChangePreview([])
        if self.pruner:
            self.pruner.require_no_stopped_work(preview)
        warnings = pool_warnings() if self.principal.is_administrator else []
        warnings += preview.sentences + self.warnings
        return ApplyResult(dry_run, changes, warnings, preview.is_harmful, other_files=[])

    def _save(self) -> None:
        refuse_accidental_site_copies(self.principal, self.site)
        if self.reorganises:
            self._save_organisation()
        self.lock_exclusively()
        if self.site.outbound:  # before the buckets and webhooks that need it
            save_outbound(self.principal, self.site.outbound)
        self._save_section("environments", save_environment)
        self._save_section("presets", save_preset)
        self._save_section("data_sources", save_data_source)
        self._save_section("templates", save_template)
        self._save_section("providers", save_provider)
        self._save_section("roles", save_role)
        self._save_grants()
        self._save_section("webhooks", save_webhook_from_site_file)
        if self.site.access:
            with errors_under("access"):
                save_access(self.principal, self.site.access)

    def _save_organisation(self) -> None:
        with reorganising(self.principal) as changes:
            changes.paths |= {scope.pk: f"{path}." for path, scope in self.scopes.items()}
            with_policy = [department.name for department in self.site.departments if department.policy]
            changes.rules.add_policies_in_input(site_policy=bool(self.site.policy), departments=with_policy)
            if self.new_currency or self._changed_specs("clusters") or self._changed_specs("pools"):
                self.lock_exclusively()  # scheduling cycles write the pools' rows too
            if self.new_currency:
                set_currency(self.principal, self.new_currency)
            self._save_section("clusters", save_cluster)
            self._save_section("pools", self._save_pool)
            if self.site.policy:
                changes.save_site_policy(self.site.policy)
            departments = self._changed_specs("departments")
            for index in parents_first(self.site.departments):
                path = f"departments.{index}"
                if path in departments:
                    self.scopes[path] = changes.save(departments[path], SaveMode.CREATE_OR_UPDATE, path)
            projects = self._changed_specs("projects")
            if projects:
                self.scopes |= NewProjects(changes).create(projects)
            for path, project in projects.items():
                if path not in self.scopes:
                    self.scopes[path] = changes.save(project, SaveMode.CREATE_OR_UPDATE, path)
            self.lock_exclusively()
            if self.pruner:
                self.pruner.archive(changes)

    def _save_pool(self, principal: Principal, spec: PoolSpec, mode: SaveMode) -> None:
        current_spec, warnings = without_outdated_prices(spec)
        save_pool(principal, current_spec, mode)
        self.price_warnings += warnings

    def _save_grants(self) -> None:
        members_by_path = {
            path: spec.members
            for section in ("departments", "projects")
            for path, spec in self._specs_by_path(section).items()
            if spec.members is not None
        }
        # Read the scopes again: moving a department has changed the paths of all the scopes inside it.
        scopes = Scope.objects.without_rules().in_bulk([self.scopes[path].pk for path in members_by_path])
        for path, members in members_by_path.items():
            self.role_changes.set_members(scopes[self.scopes[path].pk], members, f"{path}.members")
        self.role_changes.set_holders(self.site.people, self.site.groups)
        self.role_changes.save()

    def _save_section(self, section: str, save: Callable[[Principal, Any, SaveMode], object]) -> None:
        errors = FieldErrors()
        for path, spec in self._changed_specs(section).items():
            with errors.under(path):
                save(self.principal, spec, SaveMode.CREATE_OR_UPDATE)
        errors.raise_if_any()

    def _specs_by_path(self, section: str) -> dict[str, Any]:
        return {f"{section}.{index}": spec for index, spec in enumerate(getattr(self.site, section))}

    def _changed_specs(self, section: str) -> dict[str, Any]:
        return {path: spec for path, spec in self._specs_by_path(section).items() if path not in self.unchanged.paths}
