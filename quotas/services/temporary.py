"""Temporary quota. It lies beside the standing quota, and never outlasts what its department has to give.

The first three functions are whole changes. For the others, the caller has authorized and holds the site's lock.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import Q, Sum
from django.utils import timezone

from core.db import locks
from quotas import signals
from quotas.models import Pool, Quota, QuotaRequest, Summary, TemporaryQuota
from quotas.models.periods import format_utc
from quotas.models.temporary import TemporaryQuotaQuerySet
from quotas.rules.temporary_cover import FOREVER, Cover, Span
from quotas.services.capacity import changing_capacity
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.loans import end_broken_loans
from quotas.services.quotas import drop_quota
from quotas.specs.extra_quota import TemporaryQuotaSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services import audit
from tenants.services.notices import NoticeKind, accounts_granted, send_notice
from tenants.services.scopes import resolve_scope
from turnwell.errors import Conflict, FieldErrors, Forbidden, Invalid

MAX_ACTIVE = 100  # of one department or project in one pool
_ROWS_NAMED = 5  # in an error
_COPIED_FIELDS = "scope", "pool", "request", "is_passed_on", "reason", "creator"


@transaction.atomic
def give_temporary_quota(principal: Principal, spec: TemporaryQuotaSpec) -> TemporaryQuota:
    principal.require_somewhere(Permission.ORGANISE)
    locks.lock(locks.SITE)
    scope = resolve_scope(principal, spec)
    if not scope.parent:
        raise Invalid.at("project", "Name the project or the department that gets it.")
    _require_role_above(principal, scope)
    pool = Pool.objects.visible_to(principal).resolve(spec.pool, "pool")
    if spec.ends_at <= timezone.now():
        raise Invalid.at("ends_at", f"{format_utc(spec.ends_at)} has passed. A date means its first moment, in UTC.")
    wanted = TemporaryQuota(
        scope=scope, pool=pool, gpus=spec.gpus, limit_gpus=spec.gpus, ends_at=spec.ends_at, reason=spec.reason
    )
    spans = covered_spans(wanted, field="gpus")
    if spans != [wanted.span]:
        has = f"Department {scope.parent.name} has that many to give only until {format_utc(spans[-1].ends_at)}."
        raise Invalid.at("ends_at", f"{has} End it by then, or give fewer.")
    return start_temporary_quota(principal, wanted, spans)[0]


@transaction.atomic
def end_temporary_quota(principal: Principal, temporary: TemporaryQuota) -> TemporaryQuota:
    _require_role_above(principal, temporary.scope)
    locks.lock(locks.SITE)
    temporary.refresh_from_db()
    if temporary.state != "active":
        raise Conflict("This temporary quota has ended already.")
    with changing_capacity(principal):
        end_temporary_quotas(principal, [temporary], f"{principal.name} ended it")
        end_broken_loans(principal)
    return temporary


def end_expired_temporary_quotas() -> None:
    """Audits and announces the ends that have come, and closes the pools that were open only through them.

    Temporary quota stops counting by the clock, without this.
    """
    now = timezone.now()
    due = TemporaryQuota.objects.filter(Q(ends_at__lte=now) | Q(request__until__lte=now), end_is_recorded=False)
    if not due.exists():
        return
    system = Principal.system()
    with transaction.atomic():
        locks.lock(locks.SITE)
        with changing_capacity(system):
            end_temporary_quotas(system, due.with_related())
            end_broken_loans(system)


def covered_spans(wanted: TemporaryQuota, field: str) -> list[Span]:
    """For how long the department can give each of the GPUs, the longest first. Refuses if it lacks any even now."""
    scope = wanted.scope
    pool = wanted.pool
    assert scope.parent
    pool.require_in_use("pool")
    if scope.archived:
        raise Conflict(f"{scope.name} is archived.")
    if scope.is_past_its_end:
        raise Conflict(scope.end_notice)
    if _active_for(scope, pool).count() >= MAX_ACTIVE:
        raise Invalid.at(field, f"{scope.name} has the limit of {MAX_ACTIVE} temporary quotas in {pool.name}.")
    if scope.parent.kind == Scope.Kind.SITE:
        return [wanted.span]
    cover = _DepartmentCover(scope.parent, pool)
    if not cover.last_end:
        lacks = f"Department {scope.parent.name} has no quota in {pool.name}, so nothing in it can have one."
        raise Invalid.at(field, f"{lacks} Give the department a quota there.")
    for given in cover.given:
        cover.take(given)
    spans = cover.take(wanted)
    missing = wanted.gpus - sum(span.gpus for span in spans)
    if missing:
        has = f"Department {scope.parent.name} is guaranteed {cover.guaranteed} in {pool.name}"
        inside = f"the guarantees inside it would add up to {cover.guaranteed + missing}"
        raise Invalid.at(field, f"{has}, but {inside}. Lower those by {missing}, or raise its own.")
    return spans


def start_temporary_quota(principal: Principal, wanted: TemporaryQuota, spans: Sequence[Span]) -> list[TemporaryQuota]:
    """Saves a row for every span, and opens the pool to the scope if it has no quota there."""
    Quota.objects.get_or_create(scope=wanted.scope, pool=wanted.pool, defaults={"is_temporary": True})
    wanted.creator = principal.account
    rows = _create_rows(wanted, spans)
    for row in rows:
        new = {"id": row.pk, "ends_at": row.ends_at.isoformat(), "reason": row.reason}
        audit.record(principal, "temporary-quota.create", row.label, row.scope, new=new)
    if not wanted.request or spans != [wanted.span]:  # otherwise the request's approval has said all this
        detail = f"{wanted.scope.name} has temporary quota in {wanted.pool.name}: {_describe(rows)}."
        _notify(principal, wanted, detail)
    _announce_change(wanted.scope, wanted.pool)
    return rows


def end_temporary_quotas(principal: Principal, rows: Iterable[TemporaryQuota], cause: str = "") -> None:
    """Ends the rows now. What was given out of them ends too, at every level."""
    ending = list(rows)
    mark_ended(principal, ending, cause)
    scopes_and_pools = {(row.scope, row.pool) for row in ending}
    for scope, pool in sorted(scopes_and_pools, key=lambda pair: pair[0].path):  # departments before their insides
        _trim_given_quota(principal, scope, pool)
        _drop_unneeded_quota(principal, scope, pool)
        _announce_change(scope, pool)
    for row in ending:
        _notify_of_end(principal, row, cause)


def mark_ended(principal: Principal, rows: Sequence[TemporaryQuota], cause: str) -> None:
    """Ends only the rows themselves, and the quota requests that have no other row left."""
    now = timezone.now()
    for row in rows:
        row.ends_at = min(row.ends_at, now)
        row.end_is_recorded = True
        row.save(update_fields=["ends_at", "end_is_recorded"])
        new = {"id": row.pk, "at": row.ends_at.isoformat()}
        if cause:
            new["reason"] = cause
        audit.record(principal, "temporary-quota.end", row.label, row.scope, new=new)
    finished = QuotaRequest.objects.filter(pk__in=[row.request_id for row in rows], state=QuotaRequest.State.APPROVED)
    for request in finished.exclude(temporary_quotas__end_is_recorded=False).with_related():
        old = {"state": request.state}
        request.state = QuotaRequest.State.ENDED
        request.save(update_fields=["state"])
        new = {"state": request.state}
        audit.record(principal, "quota-request.end", request.label, request.scope, old=old, new=new)


def require_temporary_quota_covered(input_paths: Mapping[int, str]) -> None:
    """Refuses standing quotas that would cut temporary quota short. `input_paths` says where the input has a scope."""
    given = TemporaryQuota.objects.active().filter(scope__parent__kind=Scope.Kind.DEPARTMENT).with_related()
    errors = FieldErrors()
    for department, pool in {(row.scope.parent, row.pool) for row in given}:
        assert department
        cover = _DepartmentCover(department, pool)
        if all(cover.take(row) == [row.span] for row in cover.given):
            continue
        suspects = [department.pk, *department.children.values_list("pk", flat=True)]
        path = next((input_paths[key] for key in reversed(suspects) if key in input_paths), "")
        listed = ", ".join(f"{row.gpus} to {row.scope.name} {row.until}" for row in cover.given[:_ROWS_NAMED])
        if len(cover.given) > _ROWS_NAMED:
            listed += ", ..."
        errors.add(
            f"{path}quota.{pool.name}.guaranteed",
            f"Department {department.name} has given temporary quota in {pool.name} ({listed}), and would no longer "
            "have that much to give. End the temporary quota first, or raise the department's guarantee.",
        )
    errors.raise_if_any()


class _DepartmentCover:
    """A department in one pool: what it has to give for a time, and what it has given."""

    def __init__(self, department: Scope, pool: Pool) -> None:
        standing = pool.quotas.standing().filter(scope=department).first()
        own = standing.guaranteed if standing else 0
        inside = pool.quotas.filter(scope__parent=department, scope__archived=False, scope__has_ended=False)
        spare = own - inside.aggregate(total=Sum("guaranteed", default=0))["total"]
        temporary_spans = [row.span for row in _active_for(department, pool)]
        self.guaranteed = own + sum(span.gpus for span in temporary_spans)
        # Until when the department can use the pool at all.
        self.last_end: datetime | None = FOREVER
        if not standing:
            self.last_end = max((span.ends_at for span in temporary_spans), default=None)
        self.given = list(pool.temporary_quotas.active().filter(scope__parent=department).with_related().order_by("pk"))
        self._cover = Cover([Span(max(spare, 0), FOREVER), *temporary_spans])

    def take(self, row: TemporaryQuota) -> list[Span]:
        """The spans in which the row is covered. A row without GPUs lasts while the department can use the pool."""
        if row.gpus:
            return self._cover.take(row.span)
        return [Span(0, min(row.ends_at, self.last_end))] if self.last_end else []


def _trim_given_quota(principal: Principal, department: Scope, pool: Pool) -> None:
    """Cuts what the department has given down to what it still has. The oldest row is served first."""
    cover = _DepartmentCover(department, pool)
    for row in cover.given:
        spans = cover.take(row)
        if spans == [row.span]:
            continue
        for rest in _create_rows(row, spans):
            new = {"id": rest.pk, "ends_at": rest.ends_at.isoformat(), "replaces": row.pk}
            audit.record(principal, "temporary-quota.create", rest.label, rest.scope, new=new)
        end_temporary_quotas(principal, [row], f"department {department.name} no longer has that much to give")


def _create_rows(template: TemporaryQuota, spans: Sequence[Span]) -> list[TemporaryQuota]:
    """Saves a copy of the template for every span. Its addition to the limit goes to the first spans."""
    shared = {field: getattr(template, field) for field in _COPIED_FIELDS}
    rows = []
    limit_left = template.limit_gpus
    for span in spans:
        limit_gpus = min(limit_left, span.gpus)
        limit_left -= limit_gpus
        row = TemporaryQuota.objects.create(gpus=span.gpus, limit_gpus=limit_gpus, ends_at=span.ends_at, **shared)
        rows.append(row)
    return rows


def _drop_unneeded_quota(principal: Principal, scope: Scope, pool: Pool) -> None:
    quota = pool.quotas.filter(scope=scope).first()
    if quota and quota.is_temporary and not _active_for(scope, pool).exists():
        drop_quota(principal, quota)


def _announce_change(scope: Scope, pool: Pool) -> None:
    for quota in pool.quotas.filter(scope=scope).select_related("scope"):
        signals.quota_changed.send(Quota, quota=quota, is_removed=False, temporary=_active_for(scope, pool).total())
    Summary.objects.filter(pool=pool).delete()
    enqueue_scheduling([pool.pk])


def _notify_of_end(principal: Principal, row: TemporaryQuota, cause: str) -> None:
    because = f", because {cause}" if cause else ""
    quota = row.pool.quotas.filter(scope=row.scope).first()
    if quota:
        guaranteed = quota.guaranteed + _active_for(row.scope, row.pool).total()
        effect = f"is now guaranteed {guaranteed} there. Work above that borrows, and can be preempted."
    else:
        effect = "has no quota there any more."
    _notify(principal, row, f"The temporary quota of {row.label} has ended{because}. {row.scope.name} {effect}")


def _notify(principal: Principal, row: TemporaryQuota, detail: str) -> None:
    """Notifies the scope's own administrators, whoever gave the quota, and whoever asked for it."""
    accounts = [*accounts_granted(Permission.REQUEST_QUOTA, Q(scope=row.scope)), row.creator]
    if row.request:
        accounts.append(row.request.requester)
    others = [account for account in accounts if account and account.is_active and account != principal.account]
    send_notice(others, NoticeKind.QUOTA, detail, row.scope.url)


def _active_for(scope: Scope, pool: Pool) -> TemporaryQuotaQuerySet:
    return TemporaryQuota.objects.active().filter(scope=scope, pool=pool)


def _describe(rows: Iterable[TemporaryQuota]) -> str:
    return ", and ".join(f"{row.addition} {row.until}" for row in rows)


def _require_role_above(principal: Principal, scope: Scope) -> None:
    assert scope.parent
    if not principal.can(Permission.ORGANISE, scope.parent):
        above = f"by an administrator of {scope.parent.label}"
        raise Forbidden(f"Temporary quota is given and ended one level up, {above}.", place=scope)
