"""What a site administrator does to a person's account."""

from collections.abc import Callable

from django.db import transaction
from django.db.models import F, ProtectedError, Q, QuerySet
from django.utils import timezone

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Account, AuditEntry, FormerAddress, Identity, PendingLogin, ScimUser, Scope, SignInLink
from tenants.services import audit, invitations, sponsorship
from tenants.services.group_memberships import lock_identities, sync_memberships
from tenants.services.last_administrator import keeping_an_administrator, require_not_last_administrator
from tenants.services.members import revoke_role
from tenants.services.ownership import run_as_change
from tenants.services.saving import save_changes
from tenants.specs.accounts import PersonChange
from turnwell.errors import Conflict, Invalid

_work_checks: set[Callable[[Account], bool]] = set()


def register_work_check(has_work: Callable[[Account], bool]) -> None:
    """Lets a higher app say that a person owns work there. They may have been handed it without ever signing in."""
    _work_checks.add(has_work)


@transaction.atomic
def change_person(principal: Principal, person: Account, spec: PersonChange) -> Account:
    principal.require_administrator("change people")
    locks.lock(locks.SITE)
    values = spec.given("title") | run_as_change(principal, person.run_as, spec)
    old_address = person.name.lower()
    if spec.email:
        if Account.objects.called(spec.email).exclude(pk=person.pk).exists():
            advice = "Give that account the roles, and delete or deactivate this one."
            raise Invalid.at("email", f"Another account has the address {spec.email}. {advice}")
        values["name"] = spec.email
        _record_former_address(person, spec.email)
    save_changes(principal, person, values, Scope.objects.site())
    if spec.active is not None:
        set_active(principal, person, active=spec.active)
    if person.name.lower() != old_address and invitations.is_invited(person):
        invitations.replace_invitation(principal, person)
    return person


def set_active(principal: Principal, person: Account, active: bool) -> None:
    """Deactivating keeps the person's roles, so that activating brings them back. Sessions and tokens end for good."""
    # From here on the decision is the caller's, so the provider cannot undo it by enabling the person.
    taken_over = ScimUser.objects.filter(account=person, has_deactivated_account=True).update(
        has_deactivated_account=False
    )
    if person.is_active == active:
        if taken_over:
            audit.record(principal, "person.deactivate", person.name, Scope.objects.site())
        return
    if person == principal.account:
        raise Conflict("You cannot deactivate yourself. Ask another administrator.")
    with keeping_an_administrator(principal):
        person.is_active = active
        person.save(update_fields=["is_active"])
    if not active:
        end_credentials(person, Account.objects.resting_on(person))
    audit.record(principal, "person.activate" if active else "person.deactivate", person.name, Scope.objects.site())


@transaction.atomic
def reset_sign_in(principal: Principal, person: Account) -> None:
    """Makes the account an invitation again: for a new identity at the provider, or a lost password or phone."""
    principal.require_administrator("reset a sign-in")
    locks.lock(locks.SITE)
    with keeping_an_administrator(principal):
        Identity.objects.filter(account=person).delete()
        _forget_claimed_groups(principal, person)
        person.set_unusable_password()
        person.totp_sealed = ""
        person.save(update_fields=["password", "totp_sealed"])
    require_not_last_administrator(principal, person)
    end_credentials(person, Account.objects.filter(answers_to=person))
    audit.record(principal, "person.reset-sign-in", person.name, Scope.objects.site())


@transaction.atomic
def delete_invitation(principal: Principal, person: Account) -> None:
    """Removes an account that was never used, with its roles."""
    principal.require_administrator("delete an invitation")
    locks.lock(locks.SITE)
    refusal = f"{person.name} cannot be deleted, because the history names them. Deactivate them instead."
    if person == principal.account or _has_signed_in(person):
        raise Conflict(refusal)
    for grant in person.grants.with_related():
        revoke_role(principal, grant)
    try:
        Account.objects.filter(pk=person.pk).delete()
    except ProtectedError:
        raise Conflict(refusal) from None
    audit.record(principal, "person.delete", person.name, Scope.objects.site())


def end_credentials(person: Account, service_accounts: QuerySet[Account]) -> None:
    """Ends the person's sessions, links and tokens, and these service accounts' tokens, which the person has seen."""
    Account.objects.filter(pk=person.pk).update(session_epoch=F("session_epoch") + 1)
    # A token says only in whole seconds when it was issued.
    Identity.objects.filter(account=person).update(access_ended_at=timezone.now().replace(microsecond=0))
    for account in person, *service_accounts:
        sponsorship.end_tokens_of(account)
    SignInLink.objects.filter(Q(account=person) | Q(made_by=person)).delete()
    PendingLogin.objects.filter(account=person).delete()


def is_unused_invitation(person: Account) -> bool:
    """Whether the person has never acted, owns no work, and has never signed in."""
    if AuditEntry.objects.filter(account=person).exists() or any(has_work(person) for has_work in _work_checks):
        return False
    return not _has_signed_in(person)


def _forget_claimed_groups(principal: Principal, person: Account) -> None:
    provisioned = ScimUser.objects.filter(account=person).select_related("provider").first()
    if provisioned:
        lock_identities(provisioned.provider)
        sync_memberships(principal, provisioned.provider, [person.pk])
        person.groups.remove(*person.groups.exclude(provider=provisioned.provider))
    else:
        person.groups.clear()


def _has_signed_in(person: Account) -> bool:
    return bool(person.last_login) or Identity.objects.filter(account=person).exists()


def _record_former_address(person: Account, new_address: str) -> None:
    old_address = person.name.lower()
    if old_address == new_address:
        return
    FormerAddress.objects.filter(address__in=[old_address, new_address]).delete()
    if not is_unused_invitation(person) or person.tokens.exists():  # otherwise the old address was only a typo
        FormerAddress.objects.create(account=person, address=old_address)
