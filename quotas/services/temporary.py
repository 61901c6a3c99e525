"""Temporary quota. It lies beside the standing quota, and never outlasts what its department has to give.

All but the first three functions expect the caller to have authorized and to hold the site's lock.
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
_NAMED = 5


@transaction.atomic
def give_temporary_quota(principal: Principal, entry: TemporaryQuotaSpec) -> TemporaryQuota:
    principal.require_somewhere(Permission.ORGANISE)
    locks.lock(locks.SITE)
    scope = resolve_scope(principal, entry)
    if not scope.parent:
        raise Invalid.at("project", "Name the project or the department that gets it.")
    _require_above(principal, scope)
    pool = Pool.objects.visible_to(principal).resolve(entry.pool, "pool")
    if entry.ends_at <= timezone.now():
        raise Invalid.at("ends_at", f"{format_utc(entry.ends_at)} has passed. A date means its first moment, in UTC.")
    wanted = TemporaryQuota(
        scope=scope, pool=pool, gpus=entry.gpus, limit_gpus=entry.gpus, ends_at=entry.ends_at, reason=entry.reason
    )
    parts = covered_parts(wanted, "gpus")
    if parts != [wanted.span]:
        has = f"Department {scope.parent.name} has that many to give only until {format_utc(parts[-1].ends_at)}."
        raise Invalid.at("ends_at", f"{has} End it by then, or give fewer.")
    return start(principal, wanted, parts)[0]


@transaction.atomic
def end_temporary_quota(principal: Principal, temporary: TemporaryQuota) -> TemporaryQuota:
    _require_above(principal, temporary.scope)
    locks.lock(locks.SITE)
    temporary.refresh_from_db()
    if temporary.state != "active":
        raise Conflict("This temporary quota has ended already.")
    with changing_capacity(principal):
        end_all(principal, [temporary], f"{principal.name} ended it")
        end_broken_loans(principal)
    return temporary


def end_expired_temporary_quotas() -> None:
    """Temporary quota ends by the clock, without this. It tells those concerned, and closes pools that it opened."""
    now = timezone.now()
    due = TemporaryQuota.objects.filter(Q(ends_at__lte=now) | Q(request__until__lte=now), end_is_recorded=False)
    if not due.exists():
        return
    system = Principal.system()
    with transaction.atomic():
        locks.lock(locks.SITE)
        with changing_capacity(system):
            end_all(system, due.with_related())
            end_broken_loans(system)


def covered_parts(wanted: TemporaryQuota, field: str) -> list[Span]:
    """The parts in which its department can give it, the longest first. It is refused if any GPUs are missing now."""
    scope = wanted.scope
    pool = wanted.pool
    assert scope.parent
    pool.require_in_use("pool")
    if scope.archived:
        raise Conflict(f"{scope.name} is archived.")
    if _held_by(scope, pool).count() >= MAX_ACTIVE:
        raise Invalid.at(field, f"{scope.name} has the limit of {MAX_ACTIVE} temporary quotas in {pool.name}.")
    if scope.parent.kind == Scope.Kind.SITE:
        return [wanted.span]
    family = _Family(scope.parent, pool)
    if not family.last_end:
        lacks = f"Department {scope.parent.name} has no quota in {pool.name}, so nothing in it can have one."
        raise Invalid.at(field, f"{lacks} Give the department a quota there.")
    for given in family.given:
        family.take(given)
    parts = family.take(wanted)
    missing = wanted.gpus - sum(part.gpus for part in parts)
    if missing:
        has = f"Department {scope.parent.name} is guaranteed {family.guaranteed} in {pool.name}"
        inside = f"the guarantees inside it would add up to {family.guaranteed + missing}"
        raise Invalid.at(field, f"{has}, but {inside}. Lower those by {missing}, or raise its own.")
    return parts


def start(principal: Principal, wanted: TemporaryQuota, parts: Sequence[Span]) -> list[TemporaryQuota]:
    """Saves a row for each of its parts."""
    Quota.objects.get_or_create(scope=wanted.scope, pool=wanted.pool, defaults={"is_temporary": True})
    wanted.creator = principal.account
    rows = _split(wanted, parts)
    for row in rows:
        new = {"id": row.pk, "ends_at": row.ends_at.isoformat(), "reason": row.reason}
        audit.record(principal, "temporary-quota.create", row.label, row.scope, new=new)
    if not wanted.request or parts != [wanted.span]:  # a request's approval says the rest
        detail = f"{wanted.scope.name} has temporary quota in {wanted.pool.name}: {_spell(rows)}."
        _notify(principal, wanted, detail)
    _announce(wanted.scope, wanted.pool)
    return rows


def end_all(principal: Principal, rows: Iterable[TemporaryQuota], why: str = "") -> None:
    """Ends them now. What was given out of them ends too, at every level."""
    ending = list(rows)
    mark_ended(principal, ending, why)
    places = {(row.scope, row.pool) for row in ending}
    for scope, pool in sorted(places, key=lambda place: place[0].path):
        _fit_inside(principal, scope, pool)
        _close_or_announce(principal, scope, pool)
    for row in ending:
        _tell_of_end(principal, row, why)


def mark_ended(principal: Principal, rows: Sequence[TemporaryQuota], why: str) -> None:
    now = timezone.now()
    for row in rows:
        row.ends_at = min(row.ends_at, now)
        row.end_is_recorded = True
        row.save(update_fields=["ends_at", "end_is_recorded"])
        new = {"id": row.pk, "at": row.ends_at.isoformat(), **({"reason": why} if why else {})}
        audit.record(principal, "temporary-quota.end", row.label, row.scope, new=new)
    finished = QuotaRequest.objects.filter(pk__in=[row.request_id for row in rows], state=QuotaRequest.State.APPROVED)
    for request in finished.exclude(temporary_quotas__end_is_recorded=False).with_related():
        old = {"state": request.state}
        request.state = QuotaRequest.State.ENDED
        request.save(update_fields=["state"])
        audit.record(principal, "quota-request.end", request.label, request.scope, old, {"state": request.state})


def require_cover(paths: Mapping[int, str]) -> None:
    """Refuses standing quotas that would cut temporary quota short. `paths` says where the input has each scope."""
    given = TemporaryQuota.objects.active().filter(scope__parent__kind=Scope.Kind.DEPARTMENT).with_related()
    problems = FieldErrors()
    for department, pool in {(row.scope.parent, row.pool) for row in given}:
        assert department
        family = _Family(department, pool)
        if all(family.take(row) == [row.span] for row in family.given):
            continue
        suspects = [department.pk, *department.children.values_list("pk", flat=True)]
        path = next((paths[key] for key in reversed(suspects) if key in paths), "")
        listed = ", ".join(f"{row.gpus} to {row.scope.name} {row.until}" for row in family.given[:_NAMED])
        listed += ", ..." if family.given[_NAMED:] else ""
        problems.add(
            f"{path}quota.{pool.name}.guaranteed",
            f"Department {department.name} has given temporary quota in {pool.name} ({listed}), and would no longer "
            "have that much to give. End the temporary quota first, or raise the department's guarantee.",
        )
    problems.refuse()


class _Family:
    """A department in one pool: what it has to give for a time, and what it has given."""

    def __init__(self, department: Scope, pool: Pool) -> None:
        standing = pool.quotas.standing().filter(scope=department).first()
        own = standing.guaranteed if standing else 0
        inside = pool.quotas.filter(scope__parent=department, scope__archived=False)
        spare = own - inside.aggregate(total=Sum("guaranteed", default=0))["total"]
        held = [row.span for row in _held_by(department, pool)]
        self.guaranteed = own + sum(span.gpus for span in held)
        # Until when the department can use the pool at all.
        self.last_end: datetime | None = FOREVER if standing else max((span.ends_at for span in held), default=None)
        self.given = list(pool.temporary_quotas.active().filter(scope__parent=department).with_related().order_by("pk"))
        self._cover = Cover([Span(max(spare, 0), FOREVER), *held])

    def take(self, row: TemporaryQuota) -> list[Span]:
        if row.gpus:
            return self._cover.take(row.span)
        return [Span(0, min(row.ends_at, self.last_end))] if self.last_end else []


def _fit_inside(principal: Principal, department: Scope, pool: Pool) -> None:
    """Cuts what the department has given to what it still has. The oldest is served first."""
    family = _Family(department, pool)
    why = f"department {department.name} no longer has that much to give"
    for row in family.given:
        parts = family.take(row)
        if parts == [row.span]:
            continue
        if parts:
            remaining = _split(row, parts)
            for part in remaining:
                new = {"id": part.pk, "ends_at": part.ends_at.isoformat(), "replaces": row.pk}
                audit.record(principal, "temporary-quota.create", part.label, part.scope, new=new)
        end_all(principal, [row], why)


def _split(whole: TemporaryQuota, parts: Sequence[Span]) -> list[TemporaryQuota]:
    shared = {
        field: getattr(whole, field) for field in ("scope", "pool", "request", "is_passed_on", "reason", "creator")
    }
    rows = []
    limit_left = whole.limit_gpus
    for part in parts:
        limit_gpus = min(limit_left, part.gpus)
        limit_left -= limit_gpus
        rows.append(
            TemporaryQuota.objects.create(gpus=part.gpus, limit_gpus=limit_gpus, ends_at=part.ends_at, **shared)
        )
    return rows


def _close_or_announce(principal: Principal, scope: Scope, pool: Pool) -> None:
    quota = pool.quotas.filter(scope=scope).first()
    if quota and quota.is_temporary and not _held_by(scope, pool).exists():
        drop_quota(principal, quota)
    _announce(scope, pool)


def _announce(scope: Scope, pool: Pool) -> None:
    for quota in pool.quotas.filter(scope=scope).select_related("scope"):
        signals.quota_changed.send(Quota, quota=quota, is_removed=False, temporary=_held_by(scope, pool).total())
    Summary.objects.filter(pool=pool).delete()
    enqueue_scheduling([pool.pk])


def _tell_of_end(principal: Principal, row: TemporaryQuota, why: str) -> None:
    quota = row.pool.quotas.filter(scope=row.scope).first()
    ended = f"The temporary quota of {row.label} has ended" + (f", because {why}." if why else ".")
    if quota:
        guaranteed = quota.guaranteed + _held_by(row.scope, row.pool).total()
        now = f"{row.scope.name} is now guaranteed {guaranteed} there. Work above that borrows, and can be preempted."
    else:
        now = f"{row.scope.name} has no quota there any more."
    _notify(principal, row, f"{ended} {now}")


def _notify(principal: Principal, row: TemporaryQuota, detail: str) -> None:
    """Tells its own administrators, whoever gave it and whoever asked for it."""
    accounts = [*accounts_granted(Permission.REQUEST_QUOTA, Q(scope=row.scope)), row.creator]
    if row.request:
        accounts.append(row.request.requester)
    others = [account for account in accounts if account and account.is_active and account != principal.account]
    send_notice(others, NoticeKind.QUOTA, detail, row.scope.url)


def _held_by(scope: Scope, pool: Pool) -> TemporaryQuotaQuerySet:
    return TemporaryQuota.objects.active().filter(scope=scope, pool=pool)


def _spell(rows: Iterable[TemporaryQuota]) -> str:
    return ", and ".join(f"{row.addition} {row.until}" for row in rows)


def _require_above(principal: Principal, scope: Scope) -> None:
    assert scope.parent
    if not principal.can(Permission.ORGANISE, scope.parent):
        above = f"by an administrator of {scope.parent.label}"
        raise Forbidden(f"Temporary quota is given and ended one level up, {above}.", place=scope)
