"""Creates, changes, hands over and deletes webhooks, and sends their tests and redeliveries."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.crypto import Undecryptable, encrypt
from core.db import locks
from core.tasks.enqueueing import enqueue
from events.models import Delivery, Event, Webhook
from events.sending.formats import decode_secret, generate_secret
from events.services.enqueueing import WEBHOOK_TASK
from events.services.outbound import require_allowed_address
from events.services.publishing import PUBLISHING_LOCK
from events.specs import event_types
from events.specs.addresses import is_masked, mask_address
from events.specs.webhooks import WebhookSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope, Secret
from tenants.models.origins import ORIGIN_FIELDS
from tenants.services import audit, sponsorship
from tenants.services.owned import owned_row_and_scope
from tenants.services.saving import SaveMode, assign_fields
from tenants.services.secrets import resolve_secret
from turnwell.errors import Conflict, Forbidden, Invalid

MAX_WEBHOOKS = 20  # per scope
MAX_MANUAL_DELIVERIES = 100  # pending tests and redeliveries, per webhook
ROTATION_OVERLAP = timedelta(hours=24)


def require_manager(principal: Principal, scope: Scope | None = None) -> None:
    """Requires the right to manage webhooks in `scope` or, without a scope, anywhere."""
    needed = Permission.MANAGE_CATALOG
    is_allowed = principal.can(needed, scope) if scope else principal.can_somewhere(needed)
    if not is_allowed:
        of_scope = f" of {scope.label}" if scope else ""
        advice = "That takes the role project-admin or above there, and a token whose scope allows it."
        raise Forbidden(f"You may not manage the webhooks{of_scope}. {advice}", place=scope)


def lock_webhooks() -> None:
    locks.lock(locks.SITE, shared=True)  # so that no secret is deleted meanwhile
    locks.lock(PUBLISHING_LOCK)


def save_webhook(
    principal: Principal, spec: WebhookSpec, saving: SaveMode, row: Webhook | None = None, *, resolve_host: bool = True
) -> Webhook:
    """A caller that holds a lock passes `resolve_host=False`, as DNS may be slow. Every delivery checks the host."""
    require_manager(principal)
    if resolve_host and spec.url and not is_masked(spec.url):
        require_allowed_address(spec.url, "url")
    return _save_under_lock(principal, spec, saving, row)


def save_webhook_from_site_file(principal: Principal, spec: WebhookSpec, saving: SaveMode) -> Webhook:
    webhook = save_webhook(principal, spec, saving, resolve_host=False)
    if webhook.format == Webhook.Format.SLACK and spec.url not in (None, webhook.address_masked):
        advice = "Store it with `turnwell secret set NAME`, and give that name as url_secret."
        raise Invalid.at("url", f"A Slack address is a secret, which a site file must not hold. {advice}")
    return webhook


@transaction.atomic
def delete_webhook(principal: Principal, webhook: Webhook) -> None:
    webhook = _lock_for_manager(principal, webhook)
    webhook.delete()
    audit.record(principal, "webhook.delete", webhook.name, webhook.scope)


@transaction.atomic
def take_over_webhook(principal: Principal, webhook: Webhook) -> Webhook:
    """Makes the caller the owner, on whose role the webhook then depends."""
    webhook = _lock_for_manager(principal, webhook)
    assert principal.account
    sponsorship.require_lasting_token(principal, "a webhook its own")
    hand_over_webhook(principal, webhook, principal.account)
    return Webhook.objects.with_related().get(pk=webhook.pk)


def hand_over_webhook(principal: Principal, webhook: Webhook, new_owner: Account) -> None:
    """Checks the new owner's rights only. The caller must have checked the principal's."""
    if not Principal.of(new_owner).can(Permission.MANAGE_CATALOG, webhook.scope):
        raise Conflict(f"{new_owner.name} may not manage the webhooks of {webhook.scope.label}.")
    if webhook.owner == new_owner:
        return
    Webhook.objects.filter(pk=webhook.pk).update(owner=new_owner, grace_until=None)
    old = {"owner": webhook.owner.name if webhook.owner else None}
    audit.record(principal, "webhook.hand-over", webhook.name, webhook.scope, old, {"owner": new_owner.name})


@transaction.atomic
def rotate_secret(principal: Principal, webhook: Webhook) -> str:
    """Returns the new secret. For `ROTATION_OVERLAP`, deliveries are signed with the old one too."""
    webhook = _lock_for_manager(principal, webhook)
    if webhook.signing_secret:
        advice = "Change that secret's value, or clear signing_secret first."
        raise Conflict(f"Webhook {webhook.name} signs with secret {webhook.signing_secret.name}. {advice}")
    secret = generate_secret()
    webhook.previous_sealed = webhook.secret_sealed
    webhook.previous_until = timezone.now() + ROTATION_OVERLAP
    webhook.secret_sealed = encrypt(secret)
    webhook.save(update_fields=["secret_sealed", "previous_sealed", "previous_until"])
    audit.record(principal, "webhook.rotate-secret", webhook.name, webhook.scope)
    return secret


@transaction.atomic
def send_test(principal: Principal, webhook: Webhook) -> Delivery:
    webhook = _lock_for_manager(principal, webhook)
    data = {"name": webhook.name, "detail": f"This is a test of webhook {webhook.name}.", "actor": principal.name}
    event = Event(type=event_types.TEST, scope=webhook.scope, page=webhook.url, data=data)
    return _enqueue_manual_delivery(principal, webhook, event.payload, audit_action="webhook.test")


@transaction.atomic
def redeliver(principal: Principal, delivery: Delivery) -> Delivery:
    """Creates a new delivery of the same event, with the same event id."""
    webhook = _lock_for_manager(principal, delivery.webhook)
    return _enqueue_manual_delivery(principal, webhook, delivery.payload, audit_action="webhook.redeliver")


def _enqueue_manual_delivery(
    principal: Principal, webhook: Webhook, payload: dict[str, Any], *, audit_action: str
) -> Delivery:
    if not webhook.active:
        raise Conflict(f"Webhook {webhook.name} is turned off. Make it active first.")
    if webhook.stopped:
        raise Conflict(f"Webhook {webhook.name} has stopped. {webhook.stopped} Take it over first.")
    if webhook.deliveries.pending().filter(is_manual=True).count() >= MAX_MANUAL_DELIVERIES:
        limit = f"the limit of {MAX_MANUAL_DELIVERIES} tests and redeliveries"
        raise Conflict(f"Webhook {webhook.name} has {limit} waiting. Try again when those have been sent.")
    delivery = webhook.deliveries.create(payload=payload, is_manual=True)
    webhook.end_backoff()
    audit.record(principal, audit_action, webhook.name, webhook.scope, new={"event": payload["id"]})
    transaction.on_commit(lambda: enqueue(WEBHOOK_TASK, webhook.pk))
    return delivery


def _lock_for_manager(principal: Principal, webhook: Webhook) -> Webhook:
    require_manager(principal, webhook.scope)
    locks.lock(PUBLISHING_LOCK)
    return Webhook.objects.with_related().select_for_update(of=["self"]).filter(pk=webhook.pk).fetch(webhook.name)


@transaction.atomic
def _save_under_lock(principal: Principal, spec: WebhookSpec, saving: SaveMode, row: Webhook | None) -> Webhook:
    lock_webhooks()
    existing, scope = owned_row_and_scope(principal, Webhook.objects.with_related(), spec, saving, row)
    _validate_scope(scope, existing)
    webhook: Webhook = existing or Webhook(name=spec.name, secret_sealed=encrypt(generate_secret()))
    values = spec.given("title", "events", "format", "active") | {"scope": scope}
    for field, secret_name in spec.given("url_secret", "signing_secret").items():
        values[field] = _resolve_secret(principal, webhook, field, secret_name)
    new_url = spec.url if spec.url and not has_address(webhook, spec.url) else ""
    if new_url:
        values["url_secret"] = None
    old, new = assign_fields(webhook, values)
    changed_fields = [*new, "address_sealed", "address_masked"]

    if new_url:
        require_allowed_address(new_url, "url", resolve_host=False)
        if existing:
            old["url"] = webhook.address_masked
        webhook.address_sealed = encrypt(new_url)
        webhook.address_masked = mask_address(new_url)
        new["url"] = webhook.address_masked
    elif webhook.url_secret:
        webhook.address_sealed = ""
        webhook.address_masked = ""
    elif not webhook.address_sealed or (spec.given("url") and not spec.url):
        raise Invalid.at("url", "Give the address to call.")
    if existing and not new:
        return webhook

    address_changed = bool(new_url) or "url_secret" in new
    if address_changed:  # whoever chooses where events go becomes the owner
        sponsorship.require_lasting_token(principal, "a webhook, or change its address")
        webhook.record_origin(principal)
        webhook.owner = principal.account
        webhook.grace_until = None
        changed_fields += ["owner", "grace_until", *ORIGIN_FIELDS]
    webhook.save(update_fields=changed_fields if existing else None)
    if existing and (address_changed or new.get("active")):  # retry the pending deliveries at once
        webhook.end_backoff(failures=0, error="")
        webhook.deliveries.pending().update(due_at=timezone.now())
    audit.record(principal, "webhook.update" if existing else "webhook.create", webhook.name, webhook.scope, old, new)
    return webhook


def _validate_scope(scope: Scope, existing: Webhook | None) -> None:
    if existing and scope != existing.scope:  # a move would show its delivery log to the other scope
        advice = "Create another webhook instead."
        raise Invalid.at("project", f"The webhook belongs to {existing.scope.label}, and that never changes. {advice}")
    if not existing and Webhook.objects.filter(scope=scope).count() >= MAX_WEBHOOKS:
        raise Invalid.at("", f"There is the limit of {MAX_WEBHOOKS} webhooks in {scope.label}. Delete one first.")


def has_address(webhook: Webhook, url: str) -> bool:
    """The masked address matches too, so that a client can send back what it has read."""
    with suppress(Undecryptable):
        return bool(webhook.address_sealed) and (url == webhook.address_masked or url == webhook.address())
    return False


def _resolve_secret(principal: Principal, webhook: Webhook, field: str, name: str | None) -> Secret | None:
    """Any manager may keep the secret that `field` refers to. Only an administrator may refer to another."""
    if not name:
        return None
    current: Secret | None = getattr(webhook, field)
    if current and current.name.lower() == name.lower():
        return current
    principal.require_administrator("refer to a secret")
    secret = resolve_secret(name, field)
    if field == "url_secret":
        require_allowed_address(secret.reveal().strip(), field, resolve_host=False)
        return secret
    try:
        decode_secret(secret.reveal().strip())
    except ValueError as error:
        raise Invalid.at(field, str(error)) from None
    return secret
