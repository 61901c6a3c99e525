"""Applies a site file: all or nothing, through the same services as the pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Max

from events.services.outbound import save_outbound
from events.services.webhooks import save_filed_webhook
from portal.site_format import SiteFile, parents_first, parse_site
from quotas.services.branches import reorganising
from quotas.services.pools import save_cluster, save_pool
from quotas.warnings import pool_warnings
from tenants.models import AuditEntry
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services.access import save_access
from tenants.services.dependents import checking_dependents_at_the_end
from tenants.services.installation import change_installation
from tenants.services.members import save_holders
from tenants.services.providers import save_provider
from tenants.services.roles import save_role
from tenants.services.saving import Saving
from turnwell.errors import Problems, under
from turnwell.schema import Entry
from workloads.quota_effects import QuotaEffects
from workloads.services.catalog import save_environment, save_preset, save_template
from workloads.services.data import save_data_source


@dataclass(frozen=True)
class Applied:
    dry_run: bool
    changes: list[AuditEntry]
    warnings: list[str]


@transaction.atomic
def apply_site(principal: Principal, document: object, *, dry_run: bool = False) -> Applied:
    principal.require_somewhere(Permission.MANAGE_CATALOG)
    site = parse_site(document)
    effects = QuotaEffects(principal)
    last_entry = AuditEntry.objects.aggregate(last=Max("pk"))["last"] or 0

    with checking_dependents_at_the_end(principal):
        _save_sections(principal, site)

    entries = AuditEntry.objects.filter(pk__gt=last_entry, request_id=principal.request_id).order_by("pk")
    warnings = pool_warnings() if principal.is_administrator else []
    applied = Applied(dry_run, list(entries), warnings + effects().sentences)
    transaction.set_rollback(dry_run)
    return applied


def _save_sections(principal: Principal, site: SiteFile) -> None:
    with reorganising(principal) as changes:
        _save_each(principal, "clusters", site.clusters, save_cluster)
        _save_each(principal, "pools", site.pools, save_pool)
        if site.currency:
            change_installation(principal, "currency", currency=site.currency)
        if site.policy:
            changes.save_site_policy(site.policy)
        for index in parents_first(site.departments):
            changes.save(site.departments[index], Saving.EITHER, f"departments.{index}")
        for index, project in enumerate(site.projects):
            changes.save(project, Saving.EITHER, f"projects.{index}")
    if site.outbound:  # before the buckets and webhooks that need it
        save_outbound(principal, site.outbound)
    _save_each(principal, "environments", site.environments, save_environment)
    _save_each(principal, "presets", site.presets, save_preset)
    _save_each(principal, "data_sources", site.data_sources, save_data_source)
    _save_each(principal, "templates", site.templates, save_template)
    _save_each(principal, "providers", site.providers, save_provider)
    _save_each(principal, "roles", site.roles, save_role)
    save_holders(principal, site.people, site.groups)
    _save_each(principal, "webhooks", site.webhooks, save_filed_webhook)
    if site.access:
        with under("access"):
            save_access(principal, site.access)


def _save_each(principal: Principal, section: str, entries: Sequence[Entry], save: Any) -> None:
    problems = Problems()
    for index, entry in enumerate(entries):
        with problems.under(f"{section}.{index}"):
            save(principal, entry, Saving.EITHER)
    problems.refuse()
