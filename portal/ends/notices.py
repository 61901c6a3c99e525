"""Tells members and administrators, once at each stage, that a role, a project or a department is about to end."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from events.services.sent_notices import SentNotices
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Scope
from tenants.models.accounts import holding_any
from tenants.selectors.effects import summarize_labels
from tenants.selectors.ends import ROLE_END_EFFECT, describe_scope_end, ending_grants, ending_scopes
from tenants.services.notices import NoticeKind, accounts_granted, send_notice
from tenants.specs.members import describe_end

LAST_NOTICE = timedelta(days=2)

_sent_notices = SentNotices(prefix="end:")


def send_end_notices() -> None:
    """A periodic task. A new date brings new notices."""
    scopes = {_key("scope", scope.pk, scope.ends_at): scope for scope in ending_scopes(Scope.objects.all())}
    grants = {
        _key("role", pk, until): pk for pk, until in ending_grants(Grant.objects.all()).values_list("pk", "until")
    }
    sent_keys = _sent_notices.sent_keys()
    _sent_notices.release(sent_keys - scopes.keys() - grants.keys())
    for key in scopes.keys() - sent_keys:
        with transaction.atomic():
            if _sent_notices.claim(key):
                _announce_scope_end(scopes[key])

    keys_by_id = {pk: key for key, pk in grants.items() if key not in sent_keys}
    alike: dict[tuple[int, str, datetime | None], list[Grant]] = defaultdict(list)
    for grant in Grant.objects.filter(pk__in=keys_by_id).with_related().order_by("pk"):
        alike[grant.scope_id, grant.role, grant.until].append(grant)
    for group in alike.values():
        with transaction.atomic():
            _sent_notices.claim_all([keys_by_id[grant.pk] for grant in group])
            _announce_role_end(group)


def _key(kind: str, pk: int, end: datetime | None) -> str:
    assert end
    left = end - timezone.now()
    stage = "first" if left > LAST_NOTICE else "last" if left > timedelta(0) else "ended"
    return f"{kind}:{pk}:{end.timestamp():.0f}:{stage}"


def _announce_scope_end(scope: Scope) -> None:
    inside = Q(scope__path__startswith=scope.path, scope__earliest_end=scope.ends)
    members = accounts_granted(Permission.VIEW, inside)
    members += accounts_granted(Permission.SUBMIT, Q(scope__in=scope.lineage[1:]))
    administrators = _administrators(Permission.ORGANISE, scope.lineage[:-1])
    send_notice([*members, *administrators], NoticeKind.ACCESS, describe_scope_end(scope), scope.url)


def _announce_role_end(grants: Sequence[Grant]) -> None:
    """The grants differ only in their holders, so that a class of 80 is one notice to its administrators."""
    scope = grants[0].scope
    role = f"role {grants[0].role} in {scope.label}"
    end = describe_end(grants[0].until)
    holding = holding_any(Grant.objects.filter(pk__in=[grant.pk for grant in grants]))
    people = Account.objects.people().filter(holding)
    advice = "Download what you need before then, or ask an administrator for more time."
    send_notice(people, NoticeKind.ACCESS, f"You have the {role} only {end}. {ROLE_END_EFFECT} {advice}", scope.url)
    holders = summarize_labels([grant.holder for grant in grants])
    advice = "To extend it, give the role or import the roster again, with a later date."
    detail = f"The {role} lasts only {end} for {holders}. {ROLE_END_EFFECT} {advice}"
    send_notice(_administrators(Permission.MANAGE_MEMBERS, scope.lineage), NoticeKind.ACCESS, detail, scope.url)


def _administrators(permission: Permission, lineage: Sequence[int]) -> list[Account]:
    """The site's administrators are told only of what nobody nearer looks after."""
    nearer = accounts_granted(permission, Q(scope__in=lineage[1:]))
    return nearer or accounts_granted(permission, Q(scope=lineage[0]))
