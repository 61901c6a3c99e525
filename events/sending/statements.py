"""Emails a department's statement, with its CSV, once a month has closed.

A month is marked as sent only after the mail server has taken it. If the worker dies in between, the email is sent
again with the same Message-ID, by which a mailbox can drop it.
"""

from datetime import timedelta

from django.conf import settings
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode

from events.models import StatementSubscription
from events.notifying.channels import can_receive_email
from events.sending.backoff import endpoint_backoff
from events.sending.delivery_pool import database_connection
from events.sending.mail import Attachment, send_email
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from workloads.accounting.statements.export import PARTIAL_NOTE, statement_csv, statement_file_name
from workloads.accounting.statements.lines import Line
from workloads.accounting.statements.statement import (
    Statement,
    StatementMonth,
    StatementSpec,
    build_statement,
    month_after,
)

LEASE_DURATION = timedelta(minutes=5)
SEND_DELAY = timedelta(hours=1)  # after the month's end, so that the ends of its last attempts are on record


def send_statement(subscription_id: int) -> bool:
    """Always returns False, which tells the `DeliveryPool` that nothing follows. The sweep finds any further month."""
    with database_connection():
        if not StatementSubscription.acquire_lease(subscription_id, LEASE_DURATION):
            return False
        rows = StatementSubscription.objects.filter(pk=subscription_id)
        subscription = rows.select_related("account", "department").first()
        if not subscription:
            return False
        spec = StatementSpec(month=subscription.next_month, time_zone=subscription.time_zone)
        wait = StatementMonth.of(spec).period.edges[-1] + SEND_DELAY - timezone.now()
        if wait > timedelta():
            subscription.release_lease(wait)
            return False
        account = subscription.account
        department = subscription.department
        principal = Principal.of(account)
        following = month_after(subscription.next_month)
        if not principal.can(Permission.VIEW, department):
            rows.delete()
            return False
        statement = build_statement(principal, department.name, spec)
        if not can_receive_email(account) or (department.archived and not statement.totals):
            subscription.release_lease(next_month=following)
            return False
    result = send_email(
        account.name,
        f"Statement of {department.name} for {statement.month.title}",
        _email_body(statement),
        attachments=[Attachment(statement_file_name(statement), statement_csv(statement), "text/csv")],
        unique_key=f"statement.{subscription.pk}.{statement.month.name}",
    )
    with database_connection():
        if result.error:
            failures = subscription.failures + 1
            subscription.release_lease(endpoint_backoff(failures + 2, result), failures=failures, error=result.error)
        else:
            subscription.release_lease(next_month=following, failures=0, error="")
    return False


def _email_body(statement: Statement) -> str:
    month = statement.month
    time_zone = month.period.zone.key
    page = reverse("statement", args=[statement.department.name])
    url = f"{settings.PUBLIC_URL}{page}?{urlencode({'month': month.name, 'time_zone': time_zone})}"
    paragraphs = [
        f"Department {statement.department.name} in {month.title} ({time_zone}):",
        "\n".join(map(_describe_total, statement.totals)) or "Nothing ran.",
        *(f"Corrected: {correction.detail} {correction.effect}" for correction in statement.corrections),
        *([PARTIAL_NOTE] if statement.is_partial else []),
        f"The attached file has it by project, pool and label. Print it, or stop these emails, at:\n{url}\n",
    ]
    return "\n\n".join(paragraphs)


def _describe_total(total: Line) -> str:
    hours = f"{total.printed.gpu_hours:,} GPU-hours"
    if total.printed.cpu_hours:
        hours += f" and {total.printed.cpu_hours:,} CPU-hours"
    return f"{total.printed.cost:,} {total.currency} for {hours}" if total.currency else f"{hours} without a price"
