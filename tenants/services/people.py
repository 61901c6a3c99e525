"""What a site administrator does to a person's account."""

from django.db import transaction
from django.db.models import F

from tenants import locks
from tenants.entries import PersonChange
from tenants.models import Account, FormerAddress, Identity, PendingLogin, Scope, SignInLink, Token
from tenants.principal import Principal
from tenants.services import audit
from tenants.services.members import require_an_administrator_left
from tenants.services.ownership import run_as_change
from tenants.services.saving import save_changes
from turnwell.errors import Conflict, Invalid


@transaction.atomic
def change_person(principal: Principal, person: Account, entry: PersonChange) -> Account:
    principal.require_administrator("change people")
    locks.lock(locks.SITE)
    values = entry.given("title") | run_as_change(principal, person.run_as, entry)
    if entry.email:
        if Account.objects.called(entry.email).exclude(pk=person.pk).exists():
            raise Invalid.at("email", f"Another account has the address {entry.email}.")
        values["name"] = entry.email
        _record_former_address(person, entry.email)
    save_changes(principal, person, values, Scope.objects.site())
    if entry.active is not None:
        set_active(principal, person, entry.active)
    return person


def _record_former_address(person: Account, new_address: str) -> None:
    old_address = person.name.lower()
    if old_address == new_address:
        return
    FormerAddress.objects.filter(address__in=[old_address, new_address]).delete()
    FormerAddress.objects.create(account=person, address=old_address)


def set_active(principal: Principal, person: Account, active: bool) -> None:
    """Roles are kept, so that activating brings them back. Sessions and tokens are not."""
    if person.is_active == active:
        return
    if person == principal.account:
        raise Conflict("You cannot deactivate yourself. Ask another administrator.")
    person.is_active = active
    person.save(update_fields=["is_active"])
    _end_access(person)
    require_an_administrator_left(principal)
    audit.record(principal, f"person.{'activate' if active else 'deactivate'}", person.name, Scope.objects.site())


@transaction.atomic
def reset_sign_in(principal: Principal, person: Account) -> None:
    """The account becomes an invitation again: for a new identity at the provider, or a lost password or phone."""
    principal.require_administrator("reset a sign-in")
    locks.lock(locks.SITE)
    Identity.objects.filter(account=person).delete()
    person.groups.clear()
    person.set_unusable_password()
    person.totp_sealed = ""
    person.save(update_fields=["password", "totp_sealed"])
    _end_access(person)
    require_an_administrator_left(principal)
    audit.record(principal, "person.reset-sign-in", person.name, Scope.objects.site())


def _end_access(person: Account) -> None:
    Account.objects.filter(pk=person.pk).update(session_epoch=F("session_epoch") + 1)
    Token.objects.filter(account__answers_to=person).delete()  # they have seen those
    for model in Token, SignInLink, PendingLogin:
        model._default_manager.filter(account=person).delete()
