"""Sends a webhook's deliveries, one at a time. One is marked only after its answer, so it arrives at least once."""

import random
import time
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from core.crypto import Undecryptable
from core.outbound.http_client import Answer, post
from core.outbound.ssrf import SsrfGuard
from events.models import Delivery, Webhook
from events.sending import formats
from events.sending.delivery_pool import database
from events.specs import event_types
from events.specs.subscriptions import web_address
from tenants.auth.principal import Principal
from tenants.services.outbound import outbound_guard
from tenants.services.saving import save_changes

State = Delivery.State

BACKOFF = 5, 30, 120, 600, 1800, 3600  # seconds after each failed try; the last repeats
GIVE_UP_AFTER = timedelta(days=3)
FIRST_REST, LONGEST_REST = 2, 300  # seconds between calls to a receiver that is away
HELD_FOR = timedelta(seconds=30)


def take_turn(webhook_id: int) -> bool:
    """Returns whether the next delivery may follow at once."""
    with database():
        if not Webhook.hold(webhook_id, HELD_FOR):
            return False
        if not (webhook := Webhook.objects.in_full().filter(pk=webhook_id).first()):
            return False
        delivery = webhook.deliveries.due().order_by("-is_by_hand", "due_at", "pk").first()
        if not delivery or not webhook.active:
            webhook.release()
            return False
        if webhook.stopped:
            unsent = webhook.deliveries.filter(state=State.PENDING)
            unsent.update(state=State.FAILED, due_at=None, error=f"The webhook has stopped. {webhook.stopped}")
            webhook.release()
            return False
        guard = outbound_guard()
    began = time.monotonic()
    answer = _send(guard, webhook, delivery)
    seconds = round(time.monotonic() - began, 3)
    with database(), transaction.atomic():
        _note(webhook, delivery, answer, seconds)
    return not answer.is_away


def rest_after(failures: int, answer: Answer) -> timedelta:
    return timedelta(seconds=max(answer.wait, min(FIRST_REST * 2 ** min(failures - 1, 20), LONGEST_REST)))


def _send(guard: SsrfGuard, webhook: Webhook, delivery: Delivery) -> Answer:
    payload = delivery.payload
    if webhook.format == Webhook.Format.SLACK:
        body = formats.slack_body([(payload["data"]["detail"], payload["data"]["url"])])
    else:
        body = formats.as_json(payload)
    try:  # a secret of the site's may have been set to anything since
        address = web_address(webhook.address())
        headers = formats.signed_headers(payload["id"], int(time.time()), body, webhook.secrets())
    except (ValueError, Undecryptable) as error:
        return Answer(error=f"Its address or its secret cannot be used. {error}")
    return post(guard, address, body, headers)


def _note(webhook: Webhook, delivery: Delivery, answer: Answer, seconds: float) -> None:
    now, failures = timezone.now(), webhook.failures + 1 if answer.error else 0
    # The lock comes before its deliveries', as when it is deleted.
    if not (current := Webhook.objects.select_for_update(no_key=True).filter(pk=webhook.pk).first()):
        return
    state, due_at = State.SUCCEEDED, None
    if answer.error and delivery.payload["type"] == event_types.TEST:
        state = State.FAILED
    elif answer.error:
        wait = BACKOFF[min(delivery.tries, len(BACKOFF) - 1)] * random.uniform(1, 1.2)
        state, due_at = State.PENDING, now + timedelta(seconds=max(wait, answer.wait))
    result = {"status": answer.status, "error": answer.error, "seconds": seconds}
    own = webhook.deliveries.filter(state=State.PENDING)
    own.filter(pk=delivery.pk).update(state=state, due_at=due_at, tries=delivery.tries + 1, tried_at=now, **result)
    if answer.error:
        stale = own.filter(created_at__lt=now - GIVE_UP_AFTER)
        stale.filter(tries=0).update(error=answer.error)
        stale.update(state=State.FAILED, due_at=None)
    is_same = (current.address_sealed, current.url_secret_id) == (webhook.address_sealed, webhook.url_secret_id)
    if answer.status == 410 and is_same:  # the specification's way to say "no more"
        save_changes(Principal.system(), current, {"active": False}, webhook.scope)
    rests = answer.is_away and is_same and not own.filter(is_by_hand=True, tries=0).exists()
    webhook.release(rest_after(failures, answer) if rests else timedelta(), failures=failures, error=answer.error)
