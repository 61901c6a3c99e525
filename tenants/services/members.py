"""People, service accounts and their roles."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import transaction

from tenants import locks
from tenants.entries import GrantEntry, PersonEntry, RoleEntry, ServiceAccountEntry
from tenants.models import Account, Grant, Scope
from tenants.principal import Principal
from tenants.roles import ADMINISTRATOR, ROLES, Permission, Role
from tenants.services import audit
from tenants.services.saving import Saving, existing, save_changes
from tenants.services.scopes import scope_of
from tenants.services.tokens import mint_token
from turnwell.errors import Conflict, Forbidden, Invalid, under, unknown


@transaction.atomic
def grant_role(principal: Principal, entry: GrantEntry) -> Grant:
    """The person need not have signed in yet."""
    locks.lock(locks.SITE)
    role, scope = _grantable(principal, entry)
    return _grant(principal, _person(principal, entry.email, scope, {}), role, scope)


@transaction.atomic
def revoke_role(principal: Principal, grant: Grant) -> None:
    locks.lock(locks.SITE)
    _require_over(principal, ROLES[grant.role], grant.scope)
    others = Grant.objects.filter(role=ADMINISTRATOR.name, account__is_active=True).exclude(pk=grant.pk)
    if grant.role == ADMINISTRATOR.name and not others.exists():
        raise Conflict(f"{grant.account.name} is the only administrator. Give the role to someone else first.")
    if Grant.objects.filter(pk=grant.pk).delete()[0]:
        audit.record(principal, "role.revoke", grant.account.name, grant.scope, old={"role": grant.role})


@transaction.atomic
def save_people(principal: Principal, entries: Sequence[PersonEntry]) -> None:
    """Where `roles` is given, it replaces all of the person's roles."""
    locks.lock(locks.SITE)
    site, dropped = Scope.objects.site(), list[Grant]()
    for index, entry in enumerate(entries):
        principal.require_administrator("list people in a site file")
        person, kept = _person(principal, entry.email, site, entry.given("title")), []
        for position, wanted in enumerate(entry.roles or []):
            with under(f"{index}.roles.{position}"):
                kept.append(_grant(principal, person, *_grantable(principal, wanted)).pk)
        if "roles" in entry.model_fields_set:
            dropped += person.grants.exclude(pk__in=kept)
    # Last, so that one file can pass the only administrator's role to somebody else.
    for grant in dropped:
        revoke_role(principal, grant)


@transaction.atomic
def create_service_account(principal: Principal, entry: ServiceAccountEntry) -> tuple[Account, str]:
    """Returns the account and its token, which cannot be read again."""
    locks.lock(locks.SITE)
    role, scope = _grantable(principal, entry)
    existing(principal, Account.objects.services(), entry.name, Saving.CREATE, "service account")
    account = Account(kind=Account.Kind.SERVICE, name=entry.name)
    account.set_unusable_password()
    if principal.account and not principal.is_administrator:
        account.answers_to_id = principal.account.responsible_id
    save_changes(principal, account, entry.given("title"), scope)
    _grant(principal, account, role, scope)
    return account, mint_token(account, entry.name)[1]


@transaction.atomic
def delete_service_account(principal: Principal, account: Account) -> None:
    """Ends its access. The row stays, because workloads and the audit log name it."""
    grants = list(account.grants.all())
    scope = grants[0].scope if grants else Scope.objects.site()
    principal.require(Permission.MANAGE_MEMBERS, scope)
    for grant in grants:
        revoke_role(principal, grant)
    account.tokens.all().delete()
    if Account.objects.filter(pk=account.pk, is_active=True).update(is_active=False):
        audit.record(principal, "service-account.delete", account.name, scope)


def _person(principal: Principal, email: str, scope: Scope, values: Mapping[str, Any]) -> Account:
    person = Account.objects.people().called(email).first()
    if not person:
        person = Account(kind=Account.Kind.PERSON, name=email)
        person.set_unusable_password()
    save_changes(principal, person, values, scope)
    return person


def _grantable(principal: Principal, entry: RoleEntry) -> tuple[Role, Scope]:
    role = ROLES.get(entry.role.lower())
    if not role:
        raise Invalid.at("role", unknown("role", entry.role, ROLES))
    scope = scope_of(principal, entry)
    _require_over(principal, role, scope)
    if scope.kind not in role.scope_kinds:
        places = " or ".join("the whole site" if kind == "site" else f"a {kind}" for kind in role.scope_kinds)
        raise Invalid.at("role", f"The role {role.name} is held on {places}, not on {scope.label}.")
    return role, scope


def _require_over(principal: Principal, role: Role, scope: Scope) -> None:
    principal.require(Permission.MANAGE_MEMBERS, scope)
    if not all(principal.can(permission, scope) for permission in role.permissions):
        raise Forbidden(
            f"The role {role.name} can do more in {scope.label} than you can, so it is not yours to manage."
        )


def _grant(principal: Principal, account: Account, role: Role, scope: Scope) -> Grant:
    grant, new = Grant.objects.get_or_create(account=account, role=role.name, scope=scope)
    if new:
        audit.record(principal, "role.grant", account.name, scope, new={"role": role.name})
    return grant
