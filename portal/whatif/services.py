"""Asks, cancels and deletes what-ifs."""

from functools import partial

from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.tasks.enqueueing import enqueue
from portal.models import WhatIf
from portal.whatif import REPLAY_TASK
from portal.whatif.changes import Changes, standing_quotas
from portal.whatif.limits import MAX_UNFINISHED_PER_PERSON
from portal.whatif.resolving import resolve_changes
from portal.whatif.specs import WhatIfSpec
from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services import audit
from turnwell.errors import Conflict, NotFound


@transaction.atomic
def create_what_if(principal: Principal, spec: WhatIfSpec) -> WhatIf:
    branch, changes = resolve_changes(principal, spec)
    period = spec.period(Pool.objects.filter(pk__in=changes.pool_ids))
    assert principal.account
    locks.lock(f"what-ifs:{principal.account.pk}")
    if WhatIf.objects.unfinished().filter(requester=principal.account).count() >= MAX_UNFINISHED_PER_PERSON:
        raise Conflict(f"You have the limit of {MAX_UNFINISHED_PER_PERSON} replays under way. Wait, or cancel one.")
    what_if = WhatIf.objects.create(
        scope=branch,
        requester=principal.account,
        since=period.since,
        until=period.until,
        changes=changes.as_json(),
        quotas_then=list(standing_quotas(branch, changes.pool_ids).values()),
    )
    record_action(principal, what_if, "create")
    transaction.on_commit(partial(enqueue, REPLAY_TASK, what_if.pk))
    return what_if


@transaction.atomic
def cancel_what_if(principal: Principal, what_if: WhatIf) -> WhatIf:
    """A replay that is running stops at its next heartbeat."""
    what_if = lock_what_if(principal, what_if)
    if not what_if.is_unfinished:
        raise Conflict("This replay has ended already.")
    what_if.state = WhatIf.State.CANCELLED
    what_if.ended_at = timezone.now()
    what_if.save(update_fields=["state", "ended_at"])
    record_action(principal, what_if, "cancel")
    return what_if


@transaction.atomic
def delete_what_if(principal: Principal, what_if: WhatIf) -> None:
    """Also stops its replay. A change or a request that came of it stays."""
    what_if = lock_what_if(principal, what_if)
    record_action(principal, what_if, "delete")
    what_if.delete()


def lock_what_if(principal: Principal, what_if: WhatIf) -> WhatIf:
    """Authorizes the principal, and reads the row again under its lock."""
    principal.require(Permission.ORGANISE, what_if.scope)
    locked = WhatIf.objects.with_related().select_for_update(of=["self"]).filter(pk=what_if.pk).first()
    if not locked:
        raise NotFound("This what-if has been deleted.")
    return locked


def record_action(principal: Principal, what_if: WhatIf, verb: str) -> None:
    audit.record(principal, f"what-if.{verb}", f"{what_if.pk}: {Changes.of(what_if).summary}", what_if.scope)
