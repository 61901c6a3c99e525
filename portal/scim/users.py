"""Creates, changes and deletes a provider's users, and keeps their accounts in step."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from scim2_models import PayloadTooLargeException, UniquenessException

from core.db import locks
from portal.scim import departures
from portal.scim.accounts import addresses_of, find_account, may_be_somebody_else
from portal.scim.payloads import require_length
from portal.scim.schemas import Json
from tenants.auth.principal import Principal
from tenants.models import Account, Provider, ScimUser, Scope
from tenants.services import audit, people
from tenants.services.group_memberships import lock_identities, sync_memberships
from tenants.services.provisioned_accounts import attach_account, is_bound_to_its_address
from tenants.services.saving import save_changes
from tenants.specs.accounts import PersonChange
from turnwell.errors import NotFound, quoted
from workloads.services.viewers import dismiss_viewers

MAX_DOCUMENT_BYTES = 64 * 1024


def users_of(provider: Provider) -> QuerySet[ScimUser]:
    return ScimUser.objects.filter(provider=provider, is_deleted=False)


def fetch_user(provider: Provider, key: str) -> ScimUser:
    user = users_of(provider).select_related("account").filter(key=key).first()
    if not user:
        raise NotFound(f"There is no user with the id {quoted(key)}.")
    user.provider = provider
    return user


def create_user(principal: Principal, provider: Provider, document: Json) -> ScimUser:
    user = ScimUser(provider=provider)
    with transaction.atomic():
        if document.get("active") is False:  # otherwise a first sync would hold up scheduling, user by user
            locks.lock(locks.SITE)
        lock_identities(provider)
        _save(principal, user, {"active": True} | document)
    _dismiss_kubeconfigs(user)
    return user


def change_user(principal: Principal, provider: Provider, key: str, change: Callable[[Json], Json]) -> ScimUser:
    """`change` gets the stored attributes, and returns the new ones."""
    with _changing(principal, provider, key) as user:
        _save(principal, user, change(user.document))
    return user


def delete_user(principal: Principal, provider: Provider, key: str) -> None:
    """The account is only deactivated, so nothing stored is lost."""
    with _changing(principal, provider, key) as user:
        user.is_active = False
        departures.apply_activity(principal, user)
        audit.record(principal, "scim-user.delete", user.name, Scope.objects.site())
        if not user.account:
            user.delete()
            return
        user.groups.update(modified_at=timezone.now())
        user.groups.clear()
        user.is_deleted = True
        user.document = {}
        user.save()
        sync_memberships(principal, provider, [user.account.pk])


@contextmanager
def _changing(principal: Principal, provider: Provider, key: str) -> Iterator[ScimUser]:
    refusal = None
    with transaction.atomic():
        locks.lock(locks.SITE)
        lock_identities(provider)
        user = fetch_user(provider, key)
        try:
            with transaction.atomic():
                yield user
        except departures.LastAdministrator as error:
            refusal = error
            departures.sign_out_last_administrator(principal, fetch_user(provider, key))
    _dismiss_kubeconfigs(user)
    if refusal:
        raise refusal


def _dismiss_kubeconfigs(user: ScimUser) -> None:
    """Call after the commit. The sweep makes up for a cluster that does not answer."""
    if user.account and not user.is_active:
        dismiss_viewers([user.account, *Account.objects.resting_on(user.account)])


def _save(principal: Principal, user: ScimUser, document: Json) -> None:
    is_new = user.pk is None
    old_document = user.document
    old_addresses = addresses_of(user)
    was_active = user.is_active
    _assign(user, document)
    if document != old_document or user.is_active != was_active:
        if users_of(user.provider).filter(folded_name=user.folded_name).exclude(pk=user.pk).exists():
            raise UniquenessException(detail=f"A user with the userName {quoted(user.name)} exists already.")
        user.modified_at = timezone.now()
        user.save()
        old, new = _audited_changes(old_document, document)
        action = "scim-user.create" if is_new else "scim-user.update"
        audit.record(principal, action, user.name, Scope.objects.site(), old, new)
    if user.account:
        _follow_address(principal, user, user.account, old_addresses)
    else:
        _link_account(principal, user)
    title = _title_of(document)
    if user.account and title and (not user.account.title or (not is_new and title != _title_of(old_document))):
        save_changes(principal, user.account, {"title": title}, Scope.objects.site())
    departures.apply_activity(principal, user)


def _assign(user: ScimUser, document: Json) -> None:
    if len(json.dumps(document)) > MAX_DOCUMENT_BYTES:
        raise PayloadTooLargeException(detail=f"A user's attributes can take {MAX_DOCUMENT_BYTES // 1024} KiB.")
    user.document = document
    user.name = document["userName"]
    user.folded_name = user.name.lower()
    user.external_id = document.get("externalId", "")
    user.email = _primary_email(document)
    user.is_active = document.get("active", user.is_active)  # leaving it out enables nobody
    require_length("userName", user.folded_name, 500)
    require_length("externalId", user.external_id, 255)
    require_length("emails.value", user.email, 254)


def _link_account(principal: Principal, user: ScimUser) -> None:
    account = find_account(user)
    if account:
        deleted_user = ScimUser.objects.filter(account=account).first()
        if deleted_user:
            user.has_deactivated_account = deleted_user.has_deactivated_account
            if user.has_deactivated_account and may_be_somebody_else(user, deleted_user, account):
                user.has_deactivated_account = False
                departures.report_reused_address(principal, account)
            deleted_user.delete()
        attach_account(principal, user, account)
    else:
        addresses = addresses_of(user)
        if not addresses:
            return
        # Somebody may just have given the address a role, which also creates its account.
        defaults = {"kind": Account.Kind.PERSON, "title": _title_of(user.document)}
        account, _ = Account.objects.get_or_create(name=addresses[0], defaults=defaults)
        attach_account(principal, user, account)
    audit.record(principal, "person.provision", account.name, Scope.objects.site(), new={"userName": user.name})


def _follow_address(principal: Principal, user: ScimUser, account: Account, old_addresses: list[str]) -> None:
    """Never for a disabled user, whose name Entra ID scrambles, and whose disabling nothing may hold up."""
    addresses = addresses_of(user)
    has_lost_address = account.name.lower() in old_addresses and account.name.lower() not in addresses
    if not has_lost_address or not addresses or not user.is_active or is_bound_to_its_address(account):
        return
    if Account.objects.called(addresses[0]).exists():
        advice = "An administrator can change that account's address under People, or delete it if it is unused."
        raise UniquenessException(detail=f"Another account has the address {addresses[0]}. {advice}")
    people.change_person(principal, account, PersonChange(email=addresses[0]))


def _primary_email(document: Json) -> str:
    """Never a further private address, which people can often set themselves."""
    emails = [email for email in document.get("emails", ()) if email.get("value")]
    primary = [email for email in emails if email.get("primary")]
    at_work = [email for email in emails if email.get("type", "work").lower() == "work"]
    return next((email["value"].strip().lower() for email in primary + at_work), "")


def _title_of(document: Json) -> str:
    name = document.get("name", {})
    parts = f"{name.get('givenName', '')} {name.get('familyName', '')}"
    words = (document.get("displayName") or parts.strip() or name.get("formatted", "")).split()
    return "".join(filter(str.isprintable, " ".join(words)))[:200]


def _audited_changes(old: Json, new: Json) -> tuple[Json, Json]:
    """The log is kept for ever, so of phone numbers, addresses and the like it gets only the attributes' names."""
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    shown = [name for name in changed if name in ("userName", "externalId", "active", "emails")]
    others = [name for name in changed if name not in shown]
    new_values = {name: new.get(name) for name in shown} | ({"other attributes": others} if others else {})
    return {name: old[name] for name in shown if name in old}, new_values
