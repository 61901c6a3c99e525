"""Enqueues the Celery tasks that publish and send. A lost task costs only the wait until the next sweep."""

from django.db.models import Exists, F, OuterRef

from events.models import (
    Delivery,
    Feed,
    InvitationEmail,
    NotificationChannel,
    PendingMessage,
    StatementSubscription,
    Webhook,
)
from events.models.notifications import ChannelType
from events.services.positions import assign_positions
from workloads.periodic.sweep import enqueue_due_rows

PUBLISH_TASK = "turnwell.publish"
WEBHOOK_TASK = "turnwell.deliver"
EMAIL_TASK = "turnwell.mail"
SLACK_TASK = "turnwell.chat"
INVITATION_TASK = "turnwell.invite"
STATEMENT_TASK = "turnwell.statement"


def enqueue_publishing() -> None:
    feed = assign_positions()
    if feed.published < feed.numbered:
        enqueue_due_rows(Feed.objects.filter(published__lt=F("numbered")), PUBLISH_TASK)


def enqueue_deliveries() -> None:
    has_due_delivery = Exists(Delivery.objects.due().filter(webhook=OuterRef("pk")))
    enqueue_due_rows(Webhook.objects.filter(has_due_delivery, active=True), WEBHOOK_TASK)


def enqueue_messages() -> None:
    if PendingMessage.objects.exists():
        endpoints = NotificationChannel.objects.filter(Exists(PendingMessage.objects.filter(endpoint=OuterRef("pk"))))
        enqueue_due_rows(endpoints.filter(channel=ChannelType.EMAIL), EMAIL_TASK)
        enqueue_due_rows(endpoints.filter(channel=ChannelType.SLACK), SLACK_TASK)


def enqueue_statements() -> None:
    enqueue_due_rows(StatementSubscription.objects.all(), STATEMENT_TASK)


def enqueue_invitations() -> None:
    enqueue_due_rows(InvitationEmail.objects.filter(is_pending=True), INVITATION_TASK)
