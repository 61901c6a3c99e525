"""Sends a webhook's deliveries, one at a time.

A delivery's result is saved only after the response. If the worker dies in between, the lease expires and the delivery
is sent again, so it arrives at least once.
"""

import random
import time
from datetime import timedelta
from http import HTTPStatus

from django.db import transaction
from django.utils import timezone

from core.crypto import Undecryptable
from core.outbound.http_client import PostResult, post
from core.outbound.ssrf import SsrfGuard
from events.models import Delivery, Webhook
from events.sending import formats
from events.sending.backoff import GIVE_UP_AFTER, endpoint_backoff
from events.sending.delivery_pool import database_connection
from events.specs import event_types
from events.specs.addresses import validate_address
from tenants.auth.principal import Principal
from tenants.services.outbound import outbound_guard
from tenants.services.saving import save_changes

RETRY_DELAYS_SECONDS = 5, 30, 120, 600, 1800, 3600  # after a delivery's successive failures; the last one repeats
LEASE_DURATION = timedelta(seconds=30)


def send_next_delivery(webhook_id: int) -> bool:
    """Returns whether another delivery may follow at once."""
    with database_connection():
        if not Webhook.acquire_lease(webhook_id, LEASE_DURATION):
            return False
        webhook = Webhook.objects.with_related().filter(pk=webhook_id).first()
        if not webhook:
            return False
        delivery = webhook.deliveries.due().order_by("-is_manual", "due_at", "pk").first()
        if not delivery or not webhook.active:
            webhook.release_lease()
            return False
        if webhook.stopped:
            error = f"The webhook has stopped. {webhook.stopped}"
            webhook.deliveries.pending().update(state=Delivery.State.FAILED, due_at=None, error=error)
            webhook.release_lease()
            return False
        guard = outbound_guard()
    started = time.monotonic()
    result = _post_delivery(guard, webhook, delivery)
    seconds = round(time.monotonic() - started, 3)
    with database_connection(), transaction.atomic():
        _record_result(webhook, delivery, result, seconds)
    return not result.is_unavailable


def _post_delivery(guard: SsrfGuard, webhook: Webhook, delivery: Delivery) -> PostResult:
    payload = delivery.payload
    if webhook.format == Webhook.Format.SLACK:
        body = formats.slack_body([formats.LinkedLine(payload["data"]["detail"], payload["data"]["url"])])
    else:
        body = formats.json_body(payload)
    try:
        # A site secret that the webhook refers to may have been set to anything since the webhook was saved.
        address = validate_address(webhook.address())
        headers = formats.signed_headers(payload["id"], int(time.time()), body, webhook.signing_secrets())
    except (ValueError, Undecryptable) as error:
        return PostResult(error=f"The webhook's address or its secret cannot be used. {error}")
    return post(guard, address, body, headers)


def _record_result(webhook: Webhook, delivery: Delivery, result: PostResult, seconds: float) -> None:
    # Lock the webhook before its deliveries, as deleting it does, or the two could deadlock.
    current = Webhook.objects.select_for_update(no_key=True).filter(pk=webhook.pk).first()
    if not current:
        return
    _update_deliveries(webhook, delivery, result, seconds)
    # The response says nothing about an address that was set while the call was under way.
    has_same_address = (
        current.address_sealed == webhook.address_sealed and current.url_secret_id == webhook.url_secret_id
    )
    if result.status == HTTPStatus.GONE and has_same_address:  # how a Standard Webhooks receiver unsubscribes
        save_changes(Principal.system(), current, {"active": False}, webhook.scope)
    failures = webhook.failures + 1 if result.error else 0
    untried_manual = webhook.deliveries.pending().filter(is_manual=True, tries=0)
    should_back_off = result.is_unavailable and has_same_address and not untried_manual.exists()
    backoff = endpoint_backoff(failures, result) if should_back_off else timedelta()
    webhook.release_lease(backoff, failures=failures, error=result.error)


def _update_deliveries(webhook: Webhook, delivery: Delivery, result: PostResult, seconds: float) -> None:
    """Saves the try. After a failure, it also gives up on all the webhook's deliveries that have waited too long."""
    now = timezone.now()
    due_at = None
    if not result.error:
        state = Delivery.State.SUCCEEDED
    elif delivery.payload["type"] == event_types.TEST:
        state = Delivery.State.FAILED
    else:
        state = Delivery.State.PENDING
        delay_seconds = RETRY_DELAYS_SECONDS[min(delivery.tries, len(RETRY_DELAYS_SECONDS) - 1)]
        due_at = now + timedelta(seconds=max(delay_seconds * random.uniform(1, 1.2), result.retry_after_seconds))
    pending = webhook.deliveries.pending()
    pending.filter(pk=delivery.pk).update(
        state=state,
        due_at=due_at,
        tries=delivery.tries + 1,
        tried_at=now,
        status=result.status,
        error=result.error,
        seconds=seconds,
    )
    if result.error:
        too_old = pending.filter(created_at__lt=now - GIVE_UP_AFTER)
        too_old.filter(tries=0).update(error=result.error)
        too_old.update(state=Delivery.State.FAILED, due_at=None)
