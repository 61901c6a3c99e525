"""The departments, projects and roles whose end is near, and what people are told of it."""

from datetime import timedelta

from django.db.models import F, QuerySet
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Grant, Scope
from tenants.specs.members import describe_end

FIRST_NOTICE = timedelta(days=14)
ROLE_END_EFFECT = "Work that runs then goes on, and work that waits is cancelled. The files stay in the project."

_MAX_SHOWN = 3


def ending_scopes(scopes: QuerySet[Scope]) -> QuerySet[Scope]:
    """Those whose own end is near, or has just passed. One that ends with its department is left to that."""
    today = timezone.now().date()
    near = scopes.filter(archived=False, ends__range=(today - FIRST_NOTICE, today + FIRST_NOTICE))
    return near.filter(ends=F("earliest_end")).exclude(
        parent__earliest_end__lte=F("ends"), parent__earliest_end__isnull=False
    )


def ending_grants(grants: QuerySet[Grant]) -> QuerySet[Grant]:
    now = timezone.now()
    return grants.filter(until__gt=now, until__lte=now + FIRST_NOTICE, scope__archived=False)


def describe_scope_end(scope: Scope) -> str:
    if scope.is_past_its_end:
        effect = "It takes no work, and unfinished work is paused. All that it has stored can still be downloaded."
    else:
        effect = "It then takes no work, and unfinished work is paused. Nothing that it has stored is lost."
    return f"{scope.end_notice} {effect} An administrator above it can set a later date."


def near_ends_for(principal: Principal) -> list[str]:
    """For the home page."""
    scopes = ending_scopes(Scope.objects.visible_to(principal)).order_by("has_ended", "ends")[:_MAX_SHOWN]
    notices = [describe_scope_end(scope) for scope in scopes]
    if principal.account:
        grants = ending_grants(Grant.objects.held_by([principal.account.pk])).select_related("scope")
        for grant in grants.order_by("until")[:_MAX_SHOWN]:
            notices.append(f"You have the role {grant.role} in {grant.scope.label} only {describe_end(grant.until)}.")
    return notices


def time_limit_warning(project: Scope, time_limit: int | None) -> str:
    """Empty unless work that started now could still run at the project's end."""
    horizon = timedelta(seconds=time_limit) if time_limit else FIRST_NOTICE
    if not project.ends_at or project.ends_at - timezone.now() >= horizon:
        return ""
    return f"{project.end_notice} If this has not finished by then, it is paused, and its checkpoints are kept."
