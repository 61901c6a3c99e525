"""The roles of people, groups and service accounts."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import transaction
from django.db.models import Q

from tenants import locks
from tenants.entries import GrantEntry, GroupEntry, PersonEntry, RoleEntry, ServiceAccountEntry, TokenEntry
from tenants.models import Account, CustomRole, Grant, Group, Provider, Scope
from tenants.principal import Principal
from tenants.roles import ADMINISTRATOR, Permission, Role
from tenants.services import audit
from tenants.services.ownership import run_as_change
from tenants.services.saving import Saving, existing, save_changes
from tenants.services.scopes import scope_of
from tenants.services.tokens import create_token
from turnwell.errors import Conflict, Forbidden, Invalid, under, unknown


@transaction.atomic
def grant_role(principal: Principal, entry: GrantEntry) -> Grant:
    """A person need not have signed in yet, nor anybody of a group."""
    locks.lock(locks.SITE)
    role, scope = _grantable(principal, entry)
    holder: Account | Group
    if entry.email:
        holder = _person(principal, entry.email, scope, {})
    elif entry.group:
        holder = _group(entry.provider, entry.group)
    else:
        services = Account.objects.visible_to(principal).services().filter(is_active=True)
        holder = services.resolve(entry.service_account or "", "service_account", "service account")
    return _grant(principal, holder, role, scope)


@transaction.atomic
def revoke_role(principal: Principal, grant: Grant) -> None:
    locks.lock(locks.SITE)
    _require_over(principal, grant)
    if Grant.objects.filter(pk=grant.pk).delete()[0]:
        audit.record(principal, "role.revoke", grant.holder, grant.scope, old={"role": grant.role})
    if grant.role == ADMINISTRATOR.name:
        require_an_administrator_left(principal)


def require_an_administrator_left(principal: Principal) -> None:
    """Whoever runs a server command can always make another, so only people are held to this."""
    grants = Grant.objects.filter(role=ADMINISTRATOR.name)
    if principal.account and not grants.filter(Q(account__is_active=True) | Q(group__members__is_active=True)).exists():
        raise Conflict("That would remove the only administrator. Give the role to someone else first.")


@transaction.atomic
def save_holders(principal: Principal, people: Sequence[PersonEntry], groups: Sequence[GroupEntry]) -> None:
    """Where `roles` is given, it replaces all of that person's or group's roles."""
    locks.lock(locks.SITE)
    site, dropped = Scope.objects.site(), list[Grant]()
    sections: dict[str, Sequence[PersonEntry | GroupEntry]] = {"people": people, "groups": groups}
    for section, entries in sections.items():
        for index, entry in enumerate(entries):
            principal.require_administrator(f"list {section} in a site file")
            holder: Account | Group
            with under(f"{section}.{index}"):
                if isinstance(entry, PersonEntry):
                    holder = _person(principal, entry.email, site, entry.given("title"))
                    save_changes(principal, holder, run_as_change(principal, holder.run_as, entry), site)
                else:
                    holder = _group(entry.provider, entry.name)
            kept = []
            for position, wanted in enumerate(entry.roles or []):
                with under(f"{section}.{index}.roles.{position}"):
                    kept.append(_grant(principal, holder, *_grantable(principal, wanted)).pk)
            if "roles" in entry.model_fields_set:
                dropped += holder.grants.exclude(pk__in=kept)
    # Last, so that one file can pass the only administrator's role to somebody else.
    for grant in dropped:
        revoke_role(principal, grant)


@transaction.atomic
def create_service_account(principal: Principal, entry: ServiceAccountEntry) -> tuple[Account, str]:
    """Returns the account and its token, which cannot be read again."""
    locks.lock(locks.SITE)
    role, scope = _grantable(principal, entry)
    existing(principal, Account.objects.services(), entry.name, Saving.CREATE, "service account")
    account = Account(kind=Account.Kind.SERVICE, name=entry.name, made_in=scope)
    account.set_unusable_password()
    if principal.account and not principal.is_administrator:
        account.answers_to_id = principal.account.responsible_id
    save_changes(principal, account, entry.given("title"), scope)
    _grant(principal, account, role, scope)
    first = TokenEntry(name=entry.name).model_copy(update={"expires_in": entry.expires_in})
    return account, create_token(principal, first, account)[1]


def require_over_service_account(principal: Principal, account: Account) -> None:
    """Its token would give all its roles, so they must all be the caller's to give."""
    principal.require(Permission.MANAGE_MEMBERS, account.home)
    for grant in account.grants.select_related("scope"):
        _require_over(principal, grant)


def require_may_hold_its_token(principal: Principal, account: Account) -> None:
    """Or one could ask through an account that counts as somebody else, and then approve oneself."""
    require_over_service_account(principal, account)
    if not principal.is_administrator and account.answers_to_id != (
        principal.account and principal.account.responsible_id
    ):
        raise Forbidden(f"Only whoever made {account.name}, or a site administrator, may give it a new token.")


@transaction.atomic
def delete_service_account(principal: Principal, account: Account) -> None:
    """Ends its access. The row stays, because workloads and the audit log name it."""
    require_over_service_account(principal, account)
    for grant in account.grants.all():
        revoke_role(principal, grant)
    account.tokens.all().delete()
    if Account.objects.filter(pk=account.pk, is_active=True).update(is_active=False):
        audit.record(principal, "service-account.delete", account.name, account.home)


def _person(principal: Principal, email: str, scope: Scope, values: Mapping[str, Any]) -> Account:
    person = Account.objects.people().called(email).first()
    if not person:
        person = Account(kind=Account.Kind.PERSON, name=email)
        person.set_unusable_password()
    save_changes(principal, person, values, scope)
    return person


def _group(provider_name: str | None, name: str) -> Group:
    providers = Provider.objects.all()
    if provider_name:
        provider = providers.resolve(provider_name, "provider")
    elif len(providers) == 1:
        provider = providers[0]
    else:
        listed = ", ".join(each.name for each in providers) or "an administrator has to connect one first"
        raise Invalid.at("provider", f"Name the provider whose group this is: {listed}.")
    return Group.objects.get_or_create(provider=provider, name=name)[0]


def _grantable(principal: Principal, entry: RoleEntry) -> tuple[Role, Scope]:
    roles = CustomRole.objects.with_built_in([entry.role.lower()])
    if not (role := roles.get(entry.role.lower())):
        raise Invalid.at("role", unknown("role", entry.role, roles))
    scope = scope_of(principal, entry)
    _require_holding(principal, role, scope)
    if scope.kind not in role.scope_kinds:
        places = " or ".join("the whole site" if kind == "site" else f"a {kind}" for kind in role.scope_kinds)
        raise Invalid.at("role", f"The role {role.name} is held on {places}, not on {scope.label}.")
    return role, scope


def _require_over(principal: Principal, grant: Grant) -> None:
    _require_holding(principal, CustomRole.objects.with_built_in([grant.role])[grant.role], grant.scope)


def _require_holding(principal: Principal, role: Role, scope: Scope) -> None:
    principal.require(Permission.MANAGE_MEMBERS, scope)
    if not all(principal.can(permission, scope) for permission in role.permissions):
        detail = f"The role {role.name} can do more in {scope.label} than you can, so it is not yours to manage."
        raise Forbidden(detail, place=scope)


def _grant(principal: Principal, holder: Account | Group, role: Role, scope: Scope) -> Grant:
    grant, new = holder.grants.get_or_create(role=role.name.lower(), scope=scope)
    if new:
        audit.record(principal, "role.grant", grant.holder, scope, new={"role": role.name})
    return grant
