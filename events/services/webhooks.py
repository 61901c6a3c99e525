from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.crypto import Undecryptable, encrypt
from core.db import locks
from core.tasks.enqueueing import enqueue
from events.models import Delivery, Event, Webhook
from events.models.webhooks import masked
from events.sending.formats import key_in, new_secret
from events.services.enqueueing import DELIVER
from events.services.outbound import require_callable
from events.services.publishing import LOCK
from events.specs import event_types
from events.specs.subscriptions import WebhookSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope, Secret
from tenants.models.origins import ORIGIN_FIELDS
from tenants.services import audit, sponsorship
from tenants.services.owned import owned_row_and_scope
from tenants.services.saving import Saving, assign
from tenants.services.secrets import secret_named
from turnwell.errors import Conflict, Forbidden, Invalid

MAX_WEBHOOKS = 20  # of the site, a department or a project
MAX_BY_HAND = 100  # tests and redeliveries of one webhook that wait
OLD_SECRET_LASTS = timedelta(hours=24)


def require_manager(principal: Principal, scope: Scope | None = None) -> None:
    """Of the scope's webhooks or, without one, of any."""
    needed = Permission.MANAGE_CATALOG
    if not (principal.can(needed, scope) if scope else principal.can_somewhere(needed)):
        where = f" of {scope.label}" if scope else ""
        advice = "That takes the role project-admin or above there, and a token whose scope allows it."
        raise Forbidden(f"You may not manage the webhooks{where}. {advice}", place=scope)


def lock_webhooks() -> None:
    locks.lock(locks.SITE, shared=True)  # so that no secret is deleted meanwhile
    locks.lock(LOCK)


def save_webhook(
    principal: Principal, entry: WebhookSpec, saving: Saving, row: Webhook | None = None, *, look_up: bool = True
) -> Webhook:
    """A caller who holds a lock does not `look_up` the host's name, whose servers may be slow. Deliveries always do."""
    require_manager(principal)
    if look_up and entry.url and not entry.url.endswith("…"):
        require_callable(entry.url, "url")
    return _save(principal, entry, saving, row)


def save_filed_webhook(principal: Principal, entry: WebhookSpec, saving: Saving) -> Webhook:
    """For a site file."""
    webhook = save_webhook(principal, entry, saving, look_up=False)
    if webhook.format == Webhook.Format.SLACK and entry.url not in (None, webhook.address_masked):
        advice = "Store it with `turnwell secret set NAME`, and give that name as url_secret."
        raise Invalid.at("url", f"A Slack address is a secret, which a site file must not hold. {advice}")
    return webhook


@transaction.atomic
def delete_webhook(principal: Principal, webhook: Webhook) -> None:
    webhook = _locked(principal, webhook)
    webhook.delete()
    audit.record(principal, "webhook.delete", webhook.name, webhook.scope)


@transaction.atomic
def take_over(principal: Principal, webhook: Webhook) -> Webhook:
    """From now on it rests on the caller's role."""
    webhook = _locked(principal, webhook)
    assert principal.account
    sponsorship.require_lasting_token(principal, "a webhook its own")
    hand_over(principal, webhook, principal.account)
    return Webhook.objects.in_full().get(pk=webhook.pk)


def hand_over(principal: Principal, webhook: Webhook, heir: Account) -> None:
    """The caller has been checked for the right to do so."""
    if not Principal.of(heir).can(Permission.MANAGE_CATALOG, webhook.scope):
        raise Conflict(f"{heir.name} may not manage the webhooks of {webhook.scope.label}.")
    if webhook.owner == heir:
        return
    Webhook.objects.filter(pk=webhook.pk).update(owner=heir, grace_until=None)
    old = {"owner": webhook.owner and webhook.owner.name}
    audit.record(principal, "webhook.hand-over", webhook.name, webhook.scope, old, {"owner": heir.name})


@transaction.atomic
def rotate_secret(principal: Principal, webhook: Webhook) -> str:
    """For a while, deliveries are signed with the old secret too."""
    webhook = _locked(principal, webhook)
    if webhook.signing_secret:
        raise Conflict(f"It signs with secret {webhook.signing_secret.name}. Set that, or clear signing_secret first.")
    webhook.previous_sealed, webhook.previous_until = webhook.secret_sealed, timezone.now() + OLD_SECRET_LASTS
    webhook.secret_sealed = encrypt(secret := new_secret())
    webhook.save(update_fields=["secret_sealed", "previous_sealed", "previous_until"])
    audit.record(principal, "webhook.rotate-secret", webhook.name, webhook.scope)
    return secret


@transaction.atomic
def send_test(principal: Principal, webhook: Webhook) -> Delivery:
    webhook = _locked(principal, webhook)
    data = {"name": webhook.name, "detail": f"This is a test of webhook {webhook.name}.", "actor": principal.name}
    event = Event(type=event_types.TEST, scope=webhook.scope, page=webhook.url, data=data)
    return _send_by_hand(principal, webhook, event.payload, "test")


@transaction.atomic
def redeliver(principal: Principal, delivery: Delivery) -> Delivery:
    """A new delivery of the same event, with the same id."""
    return _send_by_hand(principal, _locked(principal, delivery.webhook), delivery.payload, "redeliver")


def _send_by_hand(principal: Principal, webhook: Webhook, payload: dict[str, Any], verb: str) -> Delivery:
    if not webhook.active:
        raise Conflict(f"Webhook {webhook.name} is turned off. Make it active first.")
    if webhook.stopped:
        raise Conflict(f"Webhook {webhook.name} has stopped. {webhook.stopped} Take it over first.")
    if webhook.deliveries.filter(state=Delivery.State.PENDING, is_by_hand=True).count() >= MAX_BY_HAND:
        raise Conflict(f"It has the limit of {MAX_BY_HAND} tests and redeliveries waiting. Let those end first.")
    delivery = webhook.deliveries.create(payload=payload, is_by_hand=True)
    webhook.rouse()
    audit.record(principal, f"webhook.{verb}", webhook.name, webhook.scope, new={"event": payload["id"]})
    transaction.on_commit(lambda: enqueue(DELIVER, webhook.pk))
    return delivery


def _locked(principal: Principal, webhook: Webhook) -> Webhook:
    require_manager(principal, webhook.scope)
    locks.lock(LOCK)
    return Webhook.objects.in_full().select_for_update(of=["self"]).filter(pk=webhook.pk).fetch(webhook.name)


@transaction.atomic
def _save(principal: Principal, entry: WebhookSpec, saving: Saving, row: Webhook | None) -> Webhook:
    lock_webhooks()
    found, scope = owned_row_and_scope(principal, Webhook.objects.in_full(), entry, saving, row)
    _check_scope(scope, found)
    webhook: Webhook = found or Webhook(name=entry.name, secret_sealed=encrypt(new_secret()))
    values = entry.given("title", "events", "format", "active") | {"scope": scope}
    for field in entry.given("url_secret", "signing_secret"):
        values[field] = _referred_to(principal, webhook, field, getattr(entry, field))
    if is_moved := bool(entry.url and not _has_address(webhook, entry.url)):
        values["url_secret"] = None
    old, new = assign(webhook, values)
    changed = list(new)
    if entry.url and is_moved:
        require_callable(entry.url, "url", look_up=False)
        old |= {"url": webhook.address_masked} if found else {}
        webhook.address_sealed, webhook.address_masked = encrypt(entry.url), masked(entry.url)
        new["url"] = webhook.address_masked
    elif webhook.url_secret:
        webhook.address_sealed = webhook.address_masked = ""
    elif not webhook.address_sealed or (entry.given("url") and not entry.url):
        raise Invalid.at("url", "Give the address to call.")
    if found and not new:
        return webhook
    if is_moved := is_moved or "url_secret" in new:
        sponsorship.require_lasting_token(principal, "a webhook, or change its address")
        webhook.record_origin(principal)
        webhook.owner = principal.account
        webhook.grace_until = None
        changed += ["owner", "grace_until", *ORIGIN_FIELDS]
    webhook.save(update_fields=[*changed, "address_sealed", "address_masked"] if found else None)
    if found and (is_moved or new.get("active")):  # what waits is tried again now
        webhook.rouse(failures=0, error="")
        webhook.deliveries.filter(state=Delivery.State.PENDING).update(due_at=timezone.now())
    audit.record(principal, f"webhook.{'update' if found else 'create'}", webhook.name, webhook.scope, old, new)
    return webhook


def _check_scope(scope: Scope, found: Webhook | None) -> None:
    if found and scope != found.scope:  # its log would go along
        raise Invalid.at("project", f"It belongs to {found.scope.label}, and that never changes. Make another.")
    if not found and Webhook.objects.filter(scope=scope).count() >= MAX_WEBHOOKS:
        raise Invalid.at("", f"There is the limit of {MAX_WEBHOOKS} webhooks in {scope.label}. Delete one first.")


def _has_address(webhook: Webhook, url: str) -> bool:
    """Also as it is shown, so that what was read can be sent back."""
    with suppress(Undecryptable):
        return bool(webhook.address_sealed) and (url == webhook.address_masked or url == webhook.address())
    return False


def _referred_to(principal: Principal, webhook: Webhook, field: str, name: str | None) -> Secret | None:
    held: Secret | None = getattr(webhook, field)
    if not name or (held and held.name.lower() == name.lower()):
        return held if name else None
    principal.require_administrator("refer to a secret")
    secret = secret_named(name, field)
    if field == "url_secret":
        require_callable(secret.reveal().strip(), field, look_up=False)
        return secret
    try:
        key_in(secret.reveal().strip())
    except ValueError as error:
        raise Invalid.at(field, str(error)) from None
    return secret
