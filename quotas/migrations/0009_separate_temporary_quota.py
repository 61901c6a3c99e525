"""Takes what approved requests added for a time out of the standing quotas, and notes who set each rule."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from django.db import migrations
from django.db.models import Min, Q

from quotas.rules.temporary_cover import FOREVER, Cover, Span
from quotas.scheduler.shares import apportion

ORGANISERS = "administrator", "department-admin"
RULE_FIELDS = (
    "policy_default_time_limit",
    "policy_max_time_limit",
    "policy_gpus_per_person",
    "policy_priorities",
    "policy_image_prefixes",
    "approval_above_gpus",
    "approval_above_gpu_hours",
    "approval_priorities",
    "approval_non_preemptible",
    "approval_pools",
)


def separate_temporary_quota(apps: Any, schema_editor: Any) -> None:
    requests = apps.get_model("quotas", "QuotaRequest").objects.filter(state="approved", until__isnull=False)
    for pool_id, since in requests.order_by().values_list("pool").annotate(since=Min("decided_at")):
        PoolMigration(apps, pool_id, since).run(requests.filter(pool=pool_id).order_by("decided_at"))


class PoolMigration:
    """Every guarantee stays the same today, as the sum of a standing part and temporary parts."""

    def __init__(self, apps: Any, pool_id: int, since: datetime) -> None:
        self.TemporaryQuota = apps.get_model("quotas", "TemporaryQuota")
        self.changes = apps.get_model("tenants", "AuditEntry").objects.filter(at__gte=since).order_by("pk")
        rows = apps.get_model("quotas", "Quota").objects.filter(pool=pool_id).select_related("scope", "pool")
        self.quotas = {quota.scope_id: quota for quota in rows.order_by("scope__path")}
        # By scope: temporary parts, whose ends their department may not cover.
        self.wanted = defaultdict[int, list[tuple[Span, int, dict[str, Any]]]](list)
        self.held = defaultdict[int, list[Span]](list)  # by scope: the spans that have been saved

    def run(self, requests: Any) -> None:
        made_by_requests = set()
        for request in requests:
            quota = self.quotas.get(request.scope_id)
            if quota:
                gpus = min(request.more, quota.guaranteed)
                self.take_out(quota, gpus, gpus, request.until, request=request, creator_id=request.decided_by_id)
                if request.made_quota:
                    made_by_requests.add(quota.scope_id)
        families = defaultdict(list)
        for quota in self.quotas.values():
            quota.is_temporary = quota.scope_id in made_by_requests and not quota.guaranteed
            families[quota.scope.parent_id].append(quota)
        for parent_id, family in families.items():  # parents first
            self.place(self.quotas.get(parent_id), family)
        for quota in self.quotas.values():
            quota.save()

    def take_out(self, quota: Any, gpus: int, limit_gpus: int, ends_at: datetime, **fields: Any) -> None:
        quota.guaranteed -= gpus
        if quota.limit is not None:
            quota.limit = max(quota.limit - limit_gpus, quota.guaranteed)
        self.wanted[quota.scope_id].append((Span(gpus, ends_at), limit_gpus, fields))

    def place(self, department: Any, family: list[Any]) -> None:
        in_use = [quota for quota in family if not quota.scope.archived]
        spans = self.held[department.scope_id] if department else []
        if spans:
            self.take_out_passed_on(department, in_use)
        spare = department.guaranteed - sum(quota.guaranteed for quota in in_use) if department else 0
        cover = Cover([Span(max(spare, 0), FOREVER), *spans])
        for quota in family:
            for span, limit_gpus, fields in self.wanted[quota.scope_id]:
                if not department or quota.scope.archived:
                    parts = [span]
                elif span.gpus:
                    parts = cover.take(span)
                else:
                    parts = [Span(0, min(span.ends_at, max((held.ends_at for held in spans), default=span.ends_at)))]
                for part in parts:
                    part_of_limit = min(part.gpus, limit_gpus)
                    values = {"gpus": part.gpus, "limit_gpus": part_of_limit, "ends_at": part.ends_at}
                    self.TemporaryQuota.objects.create(scope=quota.scope, pool=quota.pool, **values, **fields)
                    self.held[quota.scope_id].append(part)
                    limit_gpus -= part_of_limit

    def take_out_passed_on(self, department: Any, family: list[Any]) -> None:
        """The audit log says who was raised meanwhile. What it does not explain is shared in proportion."""
        excess = max(0, sum(quota.guaranteed for quota in family) - department.guaranteed)
        rises = [self.rise_of(quota, "guaranteed") for quota in family]
        parts = apportion(min(excess, sum(rises)), rises)
        rest = apportion(
            excess - sum(parts), [quota.guaranteed - part for quota, part in zip(family, parts, strict=True)]
        )
        for quota, explained, shared in zip(family, parts, rest, strict=True):
            gpus = explained + shared
            if gpus or (department.is_temporary and not self.wanted[quota.scope_id]):
                self.take_out(quota, gpus, min(gpus, self.rise_of(quota, "limit")), FOREVER, is_passed_on=True)
            quota.is_temporary = quota.is_temporary or department.is_temporary

    def rise_of(self, quota: Any, field: str) -> int:
        entries = self.changes.filter(scope=quota.scope_id, target=f"{quota.scope.name} in {quota.pool.name}")
        for entry in entries.filter(action__in=["quota.create", "quota.update"]):
            if field in entry.new:
                before = entry.old.get(field, 0 if field == "guaranteed" else None)
                now = getattr(quota, field)
                return 0 if before is None or now is None else max(0, now - before)
        return 0


def note_rule_bounds(apps: Any, schema_editor: Any) -> None:
    """A rule counts as set from above, unless its last writer administers that department and nothing over it."""
    RuleBound = apps.get_model("quotas", "RuleBound")
    pool_ids = dict(apps.get_model("quotas", "Pool").objects.values_list("name", "pk"))
    for scope in apps.get_model("tenants", "Scope").objects.exclude(parent=None).iterator():
        values = {field: getattr(scope, field) for field in RULE_FIELDS}
        values["approval_pools"] = [pool_ids[name] for name in scope.approval_pools if name in pool_ids]
        for field, value in values.items():
            is_set = value is not None and value is not False and value != []
            if is_set and not was_set_from_within(apps, scope, field):
                RuleBound.objects.create(scope=scope, field=field, value=value)


def was_set_from_within(apps: Any, scope: Any, field: str) -> bool:
    entries = apps.get_model("tenants", "AuditEntry").objects.filter(scope=scope, new__has_key=field)
    last = entries.filter(action__in=[f"{scope.kind}.create", f"{scope.kind}.update"]).order_by("-pk").first()
    if not (last and last.account_id):
        return False
    lineage = [int(part) for part in scope.path.split("/") if part]
    grants = apps.get_model("tenants", "Grant").objects.filter(scope__in=lineage, role__in=ORGANISERS)
    held = grants.filter(Q(account=last.account_id) | Q(group__members=last.account_id))
    return set(held.values_list("scope", flat=True)) == {scope.pk}


class Migration(migrations.Migration):
    dependencies = [("quotas", "0008_temporary_quota_and_rule_bounds")]

    operations = [
        migrations.RunPython(separate_temporary_quota, migrations.RunPython.noop),
        migrations.RunPython(note_rule_bounds, migrations.RunPython.noop),
    ]
