"""Celery's way in. Those that call a receiver only hand it to a crew, and so leave the worker's threads at once."""

from celery import shared_task

from events.sending.deliveries import take_turn
from events.sending.delivery_pool import DeliveryPool
from events.sending.messages import send_letters
from events.services import publishing
from events.services.enqueueing import CHAT, DELIVER, MAIL, PUBLISH

WEBHOOKS = DeliveryPool("webhook", take_turn, size=200)
CHATS = DeliveryPool("slack", send_letters, size=50)
MAILS = DeliveryPool("email", send_letters, size=4)


@shared_task(name=PUBLISH)
def publish(feed_id: int) -> None:
    publishing.publish()


@shared_task(name=DELIVER)
def deliver(webhook_id: int) -> None:
    WEBHOOKS.add(webhook_id)


@shared_task(name=CHAT)
def chat(outlet_id: int) -> None:
    CHATS.add(outlet_id)


@shared_task(name=MAIL)
def mail(outlet_id: int) -> None:
    MAILS.add(outlet_id)
