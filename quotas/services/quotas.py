"""Writes or deletes one quota, with its audit entry. The caller has authorized that, and holds the site's lock."""

from collections.abc import Mapping
from typing import Any

from quotas import signals
from quotas.models import Quota
from tenants.auth.principal import Principal
from tenants.services import audit
from tenants.services.saving import save_changes
from turnwell.errors import Invalid

QUOTA_FIELDS = "guaranteed", "limit", "weight", "rank"


def write_quota(principal: Principal, quota: Quota, values: Mapping[str, Any]) -> bool:
    """Returns whether anything changed."""
    if quota.pool.archived:
        advice = "Restore it, or leave it out of the quota."
        raise Invalid.at(f"quota.{quota.pool.name}", f"Pool {quota.pool.name} is archived. {advice}")
    has_changed = save_changes(principal, quota, values, quota.scope)
    if has_changed:
        signals.quota_changed.send(Quota, quota=quota, is_removed=False)
    return has_changed


def drop_quota(principal: Principal, quota: Quota, old: audit.Values = None) -> None:
    audit.record(principal, "quota.delete", quota.name, quota.scope, old=old)
    signals.quota_changed.send(Quota, quota=quota, is_removed=True)
    quota.delete()
