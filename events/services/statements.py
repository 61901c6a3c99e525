"""Starts and stops the emails of a department's monthly statement. Everybody chooses for themselves."""

from django.db import transaction
from django.utils import timezone

from events.models import StatementSubscription
from events.notifying.channels import can_receive_email
from events.services.notifications import lock_preferences
from events.specs.statements import SubscriptionSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.services import audit
from turnwell.errors import Conflict, Forbidden
from workloads.accounting.statements.statement import month_at


def subscription_of(principal: Principal, department: Scope) -> StatementSubscription | None:
    return StatementSubscription.objects.filter(account=principal.account, department=department).first()


@transaction.atomic
def save_subscription(principal: Principal, department: Scope, spec: SubscriptionSpec) -> None:
    """The first email is that of the month which is open now, so subscribing again repeats none."""
    principal.require(Permission.VIEW, department)
    if principal.is_limited:
        raise Forbidden("A token with a scope or a role cannot change emails. Use one without, or the pages.")
    account = principal.account
    assert account
    lock_preferences(principal)
    current = subscription_of(principal, department)
    if not spec.subscribed:
        if current:
            current.delete()
            audit.record(principal, "statement.unsubscribe", department.name, department)
        return
    if account.kind != Account.Kind.PERSON:
        raise Conflict("A service account has no mailbox. Fetch the statement with `turnwell statement show --csv`.")
    if not can_receive_email(account):
        raise Conflict("This portal sends no email. Its operator can set TURNWELL_SMTP_URL.")
    time_zone = spec.time_zone or (current.time_zone if current else "UTC")
    if current and current.time_zone == time_zone:
        return
    if current:
        current.end_backoff(time_zone=time_zone)
    else:
        month = month_at(timezone.now(), time_zone)
        StatementSubscription.objects.create(
            account=account, department=department, time_zone=time_zone, next_month=month
        )
    audit.record(principal, "statement.subscribe", department.name, department, new={"time_zone": time_zone})
