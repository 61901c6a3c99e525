"""Celery's way in. Those that call a receiver only hand it to a crew, and so leave the worker's threads at once."""

from celery import shared_task

from events import publishing
from events.sending.crews import Crew
from events.sending.deliveries import take_turn
from events.sending.letters import send_letters
from events.waking import CHAT, DELIVER, MAIL, PUBLISH

WEBHOOKS = Crew("webhook", take_turn, size=200)
CHATS = Crew("slack", send_letters, size=50)
MAILS = Crew("email", send_letters, size=4)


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
