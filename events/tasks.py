"""Celery's tasks. Those that send only hand the endpoint to a `DeliveryPool`, so no Celery thread waits for a call."""

from celery import shared_task

from events.sending.deliveries import send_next_delivery
from events.sending.delivery_pool import DeliveryPool
from events.sending.invitations import send_invitation
from events.sending.messages import send_pending_messages
from events.sending.statements import send_statement
from events.services import publishing
from events.services.enqueueing import (
    EMAIL_TASK,
    INVITATION_TASK,
    PUBLISH_TASK,
    SLACK_TASK,
    STATEMENT_TASK,
    WEBHOOK_TASK,
)

WEBHOOK_POOL = DeliveryPool("webhook", send_next_delivery, max_threads=200)
SLACK_POOL = DeliveryPool("slack", send_pending_messages, max_threads=50)
EMAIL_POOL = DeliveryPool("email", send_pending_messages, max_threads=4)
INVITATION_POOL = DeliveryPool("invitation", send_invitation, max_threads=2)
STATEMENT_POOL = DeliveryPool("statement", send_statement, max_threads=1)


@shared_task(name=PUBLISH_TASK)
def publish_events(feed_id: int) -> None:
    publishing.publish_events()


@shared_task(name=WEBHOOK_TASK)
def send_deliveries(webhook_id: int) -> None:
    WEBHOOK_POOL.add(webhook_id)


@shared_task(name=SLACK_TASK)
def send_slack_message(channel_id: int) -> None:
    SLACK_POOL.add(channel_id)


@shared_task(name=EMAIL_TASK)
def send_email(channel_id: int) -> None:
    EMAIL_POOL.add(channel_id)


@shared_task(name=STATEMENT_TASK)
def send_statement_email(subscription_id: int) -> None:
    STATEMENT_POOL.add(subscription_id)


@shared_task(name=INVITATION_TASK)
def send_invitation_email(invitation_id: int) -> None:
    INVITATION_POOL.add(invitation_id)
