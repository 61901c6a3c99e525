"""Turns a what-if's answer into the change, or into a request for it."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.db import locks
from events.notifying.links import register_page_finder
from portal.models import WhatIf
from portal.simulator.descriptions import describe_period
from portal.whatif.changes import Changes, QuotaChange
from portal.whatif.remainder import Remainder, fits_a_quota_request, node_setting
from portal.whatif.services import lock_what_if, record_action
from portal.whatif.specs import WhatIfApplySpec, WhatIfRequestSpec
from quotas.models import QuotaRequest
from quotas.services.branches import Reorganisation, reorganising
from quotas.services.pools import save_pool
from quotas.services.requests import approve_quota_request, cancel_quota_request, create_quota_request
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from quotas.specs.extra_quota import QuotaRequestSpec
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.notices import NoticeKind, accounts_permitted, send_notice
from tenants.services.saving import SaveMode
from tenants.specs.accounts import Decision
from turnwell.errors import Conflict, Forbidden, Invalid

_MAX_CHANGES_IN_A_REQUEST = 8


def apply_what_if(principal: Principal, what_if: WhatIf, spec: WhatIfApplySpec) -> WhatIf:
    """Makes all of the change that the principal may make, in one transaction."""
    principal.require(Permission.ORGANISE, what_if.scope)
    try:
        with reorganising(principal) as reorganisation:
            remainder = _lock_remainder(principal, what_if, spec)
            if not remainder.may_apply:
                _refuse_to_apply(remainder)
            changes = remainder.to_apply
            for change in changes.nodes:
                pool = remainder.pools[change.pool_id]
                pool_spec = PoolSpec.parse({"name": pool.name, node_setting(pool): change.after})
                save_pool(principal, pool_spec, SaveMode.UPDATE)
            _decide_pending_requests(principal, remainder)
            _save_quotas(reorganisation, remainder, changes.quotas)
            what_if = remainder.what_if
            what_if.applied_by = principal.account
            what_if.applied_at = timezone.now()
            what_if.save(update_fields=["applied_by", "applied_at"])
            record_action(principal, what_if, "apply")
    except Invalid as invalid:
        raise Conflict(invalid.without_paths) from None
    return what_if


@transaction.atomic
def request_what_if(principal: Principal, what_if: WhatIf, spec: WhatIfRequestSpec) -> WhatIf:
    """A larger guarantee becomes a quota request. For anything else, those who can make it are notified."""
    principal.require(Permission.REQUEST_QUOTA, what_if.scope)
    locks.lock(locks.SITE, shared=True)
    remainder = _lock_remainder(principal, what_if, spec)
    wanted = remainder.to_ask_for
    if not wanted.all:
        raise Conflict("You can make this change yourself, so there is nothing to ask for.")
    if not remainder.may_request:
        raise Conflict("This has been asked for already.")
    what_if = remainder.what_if
    for change in wanted.quotas:
        if remainder.more_needed(change):
            values = {
                "department": what_if.scope.name,
                "pool": remainder.pools[change.pool_id].name,
                "more": remainder.more_needed(change),
                "justification": _justification(what_if, spec.justification),
            }
            what_if.quota_requests.add(create_quota_request(principal, QuotaRequestSpec.parse(values)))
    beyond_requests = Changes(wanted.nodes, [change for change in wanted.quotas if not fits_a_quota_request(change)])
    if beyond_requests.all:
        _notify_administrators(principal, what_if, beyond_requests, spec.justification)
    what_if.requested_at = timezone.now()
    what_if.save(update_fields=["requested_at"])
    record_action(principal, what_if, "request")
    return what_if


def _lock_remainder(principal: Principal, what_if: WhatIf, spec: WhatIfApplySpec) -> Remainder:
    what_if = lock_what_if(principal, what_if)
    if what_if.state != WhatIf.State.SUCCEEDED:
        raise Conflict(f"This replay has no answer. Its state is {what_if.state}.")
    remainder = Remainder(principal, what_if)
    if remainder.missing:
        raise Conflict(remainder.missing)
    if not remainder.unmade.all:
        raise Conflict("This change has been made already.")
    if remainder.changed_since and not spec.even_if_changed:
        raise Conflict(
            f"Nothing was done, because the site has changed since the replay. {'. '.join(remainder.changed_since)}. "
            "Replay it again, or go ahead even so."
        )
    return remainder


def _refuse_to_apply(remainder: Remainder) -> None:
    branch = remainder.what_if.scope
    if remainder.to_ask_for.quotas:
        raise Forbidden(f"The quota of {branch.label} is set one level up. Ask for the change.", place=branch)
    if remainder.to_ask_for.nodes:
        raise Forbidden("Only a site administrator may change a pool's nodes. Ask for the change.", place=branch)
    raise Conflict(" ".join(remainder.advice))


def _decide_pending_requests(principal: Principal, remainder: Remainder) -> None:
    """A request that stayed pending could later be approved, and would then give the same GPUs a second time."""
    needed = {change.key: remainder.more_needed(change) for change in remainder.to_apply.quotas}
    for request in remainder.pending_requests:
        may_decide = QuotaRequest.objects.awaiting(principal).filter(pk=request.pk).exists()
        if may_decide and request.more == needed.get((request.scope_id, request.pool_id)):
            approve_quota_request(principal, request, Decision())
        else:
            cancel_quota_request(principal, request)


def _save_quotas(reorganisation: Reorganisation, remainder: Remainder, changes: list[QuotaChange]) -> None:
    by_scope: dict[int, dict[str, Any]] = defaultdict(dict)
    for change in changes:
        by_scope[change.scope_id][remainder.pools[change.pool_id].name] = change.changed_values
    for scope in Scope.objects.filter(pk__in=by_scope).order_by("path"):
        spec_class = ProjectSpec if scope.kind == Scope.Kind.PROJECT else DepartmentSpec
        reorganisation.save(spec_class.parse({"name": scope.name, "quota": by_scope[scope.pk]}), SaveMode.UPDATE)


def _justification(what_if: WhatIf, reason: str) -> str:
    paragraphs = [
        reason.strip(),
        "\n".join(Changes.of(what_if).descriptions[:_MAX_CHANGES_IN_A_REQUEST]),
        f"The work {describe_period(what_if.since, what_if.until)} was replayed. {what_if.conclusion}",
        f"The whole answer: {settings.PUBLIC_URL}{what_if.url}",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _notify_administrators(principal: Principal, what_if: WhatIf, wanted: Changes, reason: str) -> None:
    branch = what_if.scope
    if wanted.quotas:
        assert branch.parent
        accounts = accounts_permitted(Permission.ORGANISE, branch.parent)  # the site's administrators are among them
    else:
        accounts = accounts_permitted(Permission.MANAGE_SITE, branch)
    detail = f"{principal.name} asks for a change. {wanted.summary}. {what_if.conclusion} {' '.join(reason.split())}"
    send_notice(accounts, NoticeKind.QUOTA, detail.strip(), what_if.url)


def _what_if_pages(principal: Principal, ids: Collection[str]) -> list[str]:
    return [what_if.url for what_if in WhatIf.objects.visible_to(principal).filter(pk__in=ids).only("pk")]


register_page_finder("what-if", _what_if_pages)
