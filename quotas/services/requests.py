"""Requests for more quota: decided one level up, and given for good or as temporary quota."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from core.db import locks
from quotas import signals
from quotas.models import Pool, Quota, QuotaRequest, TemporaryQuota
from quotas.models.requests import EXPIRES_AFTER
from quotas.services.branches import reorganising
from quotas.services.quotas import write_quota
from quotas.services.request_states import cancel_requests_of_archived_scopes, change_request_state
from quotas.services.temporary import covered_spans, end_expired_temporary_quotas, start_temporary_quota
from quotas.specs.extra_quota import QuotaRequestSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services import audit
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import Decision
from turnwell.errors import Conflict, Forbidden, Invalid
from turnwell.schema import MAX_COUNT

State = QuotaRequest.State

MAX_PENDING = 20  # for one department or project


@transaction.atomic
def create_quota_request(principal: Principal, spec: QuotaRequestSpec) -> QuotaRequest:
    principal.require_somewhere(Permission.REQUEST_QUOTA)
    scope = resolve_scope(principal, spec)
    if not scope.parent or not principal.account:
        raise Invalid.at("project", "Name the project or the department that needs more.")
    principal.require(Permission.REQUEST_QUOTA, scope)
    pool = Pool.objects.resolve(spec.pool, "pool")  # also one that the requester does not see, for want of a quota
    pool.require_in_use("pool")
    if scope.archived:
        raise Conflict(f"{scope.name} is archived.")
    if scope.is_past_its_end:
        raise Conflict(scope.end_notice)
    if spec.until and spec.until <= timezone.now():
        raise Invalid.at("until", "That has passed. A date means its first moment, in UTC.")
    if scope.quota_requests.filter(state=State.PENDING).count() >= MAX_PENDING:
        raise Conflict(f"{scope.name} has the limit of {MAX_PENDING} undecided requests. Cancel one first.")
    values = spec.given("more", "justification", "until")
    request = QuotaRequest.objects.create(scope=scope, pool=pool, requester=principal.account, **values)
    new = spec.model_dump(mode="json", include={"justification", "until"})
    audit.record(principal, "quota-request.create", request.label, scope, new=new)
    signals.quota_request_changed.send(QuotaRequest, request=request, actor=principal.name)
    return request


def approve_quota_request(principal: Principal, request: QuotaRequest, decision: Decision) -> QuotaRequest:
    """Raises the guarantee, and a limit with it. The department above must have that much to give."""
    try:
        with reorganising(principal):
            request = _decide(principal, request, decision, State.APPROVED)
            if request.scope.archived:
                raise Conflict(f"{request.scope.name} is archived.")
            if request.until:
                _give_temporarily(principal, request, request.until)
            else:
                _give_for_good(principal, request)
    except Invalid as invalid:
        raise Conflict(invalid.without_paths) from None
    return request


@transaction.atomic
def reject_quota_request(principal: Principal, request: QuotaRequest, decision: Decision) -> QuotaRequest:
    return _decide(principal, request, decision, State.REJECTED)


@transaction.atomic
def cancel_quota_request(principal: Principal, request: QuotaRequest) -> QuotaRequest:
    principal.require(Permission.REQUEST_QUOTA, request.scope)
    return change_request_state(principal, _lock_pending(request), State.CANCELLED)


def expire_requests_and_temporary_quota() -> None:
    """A periodic task. It goes by the stored dates, so it also catches up on what fell due during an outage."""
    now = timezone.now()
    is_stale = Q(until__lte=now) | Q(created_at__lte=now - EXPIRES_AFTER)
    stale = QuotaRequest.objects.filter(is_stale, state=State.PENDING).with_related().order_by("pk")
    # An earlier release left the requests of archived departments and projects pending.
    if stale.exists() or QuotaRequest.objects.filter(state=State.PENDING, scope__archived=True).exists():
        with transaction.atomic():
            locks.lock(locks.SITE)
            cancel_requests_of_archived_scopes(Principal.system())
            for request in stale:
                change_request_state(Principal.system(), request, State.EXPIRED)
    end_expired_temporary_quotas()


def _give_temporarily(principal: Principal, request: QuotaRequest, until: datetime) -> None:
    wanted = TemporaryQuota(
        scope=request.scope,
        pool=request.pool,
        gpus=request.more,
        limit_gpus=request.more,
        ends_at=until,
        request=request,
    )
    start_temporary_quota(principal, wanted, covered_spans(wanted, field="more"))


def _give_for_good(principal: Principal, request: QuotaRequest) -> None:
    quota = request.pool.quotas.filter(scope=request.scope).first() or Quota(scope=request.scope, pool=request.pool)
    values = {
        "guaranteed": min(quota.guaranteed + request.more, MAX_COUNT),
        "limit": None if quota.limit is None else min(quota.limit + request.more, MAX_COUNT),
    }
    if quota.is_temporary:
        values["is_temporary"] = False
    write_quota(principal, quota, values)


def _decide(principal: Principal, request: QuotaRequest, decision: Decision, state: State) -> QuotaRequest:
    parent = request.scope.parent
    assert parent
    if not principal.can(Permission.ORGANISE, parent):
        raise Forbidden(f"This is decided one level up, by an administrator of {parent.label}.", place=request.scope)
    if principal.account and principal.account.responsible_id in request.requester_ids:
        raise Forbidden("Somebody else has to decide your own request. You can cancel it.", place=request.scope)
    request = _lock_pending(request)
    now = timezone.now()
    if state is State.APPROVED and request.until and request.until <= now:
        raise Conflict("Its end date has passed, so there is nothing to give. Its requester can ask again.")
    if state is State.APPROVED and request.expires_at <= now:
        raise Conflict("This request has expired, since nobody decided it in time. Its requester can ask again.")
    request.decided_by = principal.account
    request.decided_at = now
    request.comment = decision.comment
    return change_request_state(principal, request, state)


def _lock_pending(request: QuotaRequest) -> QuotaRequest:
    """Takes the site's lock and reads the request again, since somebody else may have decided it meanwhile."""
    locks.lock(locks.SITE)
    request = QuotaRequest.objects.with_related().get(pk=request.pk)
    if request.state != State.PENDING:
        raise Conflict(f"This request is {request.state} already.")
    return request
