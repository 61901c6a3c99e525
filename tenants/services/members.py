"""The roles of people, groups and service accounts."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from core.db import locks
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import ADMINISTRATOR, Permission, Role
from tenants.models import Account, AuditEntry, CustomRole, Grant, Group, Provider, Scope
from tenants.services import audit, sponsorship
from tenants.services.lockout import keeping_an_administrator
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.scopes import resolve_scope
from tenants.services.tokens import create_token
from tenants.specs.accounts import GrantSpec, RoleSpec, ServiceAccountSpec, TokenSpec
from tenants.specs.members import format_moment
from turnwell.errors import Conflict, Forbidden, Invalid, unknown_name_message

ENDED_AT_ONCE = 200  # since the site is locked meanwhile


@transaction.atomic
def grant_role(principal: Principal, entry: GrantSpec) -> Grant:
    """A person need not have signed in yet, nor anybody of a group."""
    locks.lock(locks.SITE)
    role, scope = _grantable(principal, entry)
    if entry.until and entry.until <= timezone.now():
        raise Invalid.at("until", "That time has passed. Give a later one, or leave it out for a role with no end.")
    holder: Account | Group
    if entry.email:
        holder = _person(principal, entry.email, scope, reuse_address=entry.reuse_address)
    elif entry.group:
        holder = group_named(entry.provider, entry.group)
    else:
        services = Account.objects.visible_to(principal).services().filter(is_active=True)
        holder = services.resolve(entry.service_account or "", "service_account", "service account")
    return _grant(principal, holder, role, scope, entry.until)


@transaction.atomic
def revoke_role(principal: Principal, grant: Grant) -> None:
    locks.lock(locks.SITE)
    _require_over(principal, grant)
    with _guarding_lockout(principal, grant):
        if Grant.objects.filter(pk=grant.pk).delete()[0]:
            old = {"role": grant.role, **until_field(grant)}
            audit.record(principal, "role.revoke", grant.holder, grant.scope, old=old)


def _guarding_lockout(principal: Principal, grant: Grant) -> AbstractContextManager[None]:
    return keeping_an_administrator(principal) if grant.role == ADMINISTRATOR.name else nullcontext()


def set_until(principal: Principal, grant: Grant, until: datetime | None) -> None:
    """Gives a role that is held another end, or none. Hold the site's lock."""
    _require_over(principal, grant)
    old = {"role": grant.role, "until": _spelt(grant.until)}
    with _guarding_lockout(principal, grant):
        grant.until = until
        grant.save(update_fields=["until"])
    new = {"role": grant.role, "until": _spelt(until)}
    audit.record(principal, "role.set-until", grant.holder, grant.scope, old, new)


def remove_ended_roles() -> None:
    """They give nothing from their `until` on. This records their end, and stops what depended on them."""
    ended = Grant.objects.filter(until__lte=timezone.now())
    if not ended.exists():
        return
    with transaction.atomic():
        locks.lock(locks.SITE)
        for grant in ended.in_full().order_by("pk")[:ENDED_AT_ONCE]:
            revoke_role(Principal.system(), grant)


@transaction.atomic
def create_service_account(principal: Principal, entry: ServiceAccountSpec) -> tuple[Account, str]:
    """Returns the account and its token, which cannot be read again."""
    locks.lock(locks.SITE)
    role, scope = _grantable(principal, entry)
    find_existing(principal, Account.objects.services(), entry.name, SaveMode.CREATE, "service account")
    account = Account(kind=Account.Kind.SERVICE, name=entry.name, made_in=scope)
    account.set_unusable_password()
    if principal.account and not principal.is_administrator:
        account.answers_to_id = principal.account.responsible_id
    sponsorship.sponsor_service_account(principal, account)
    save_changes(principal, account, entry.given("title"), scope)
    _grant(principal, account, role, scope, until=None)
    first = TokenSpec(name=entry.name).model_copy(update={"expires_in": entry.expires_in})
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
    if reason := why_no_token_works(account):
        raise Conflict(reason)


def why_no_token_works(account: Account) -> str:
    """Empty unless the service account has stopped."""
    reason = CredentialValidity([account]).why_account_stopped(account)
    advice = "A site administrator can hand it over, under People. Until then no token of it works."
    return reason and f"Service account {account.name} has stopped. {reason} {advice}"


@transaction.atomic
def delete_service_account(principal: Principal, account: Account) -> None:
    """Ends its access. The row stays, because workloads and the audit log name it."""
    require_over_service_account(principal, account)
    for grant in account.grants.all():
        revoke_role(principal, grant)
    sponsorship.end_tokens_of(account)
    if Account.objects.filter(pk=account.pk, is_active=True).update(is_active=False):
        audit.record(principal, "service-account.delete", account.name, account.home)


def new_person(email: str) -> Account:
    """Not yet saved."""
    person = Account(kind=Account.Kind.PERSON, name=email)
    person.set_unusable_password()
    return person


def address_has_changed(principal: Principal, email: str, person: Account) -> Invalid:
    """A second account under the abandoned address would give its roles to whoever gets that address next."""
    if Account.objects.visible_to(principal).filter(pk=person.pk).exists():
        detail = f"This person's address has changed from {email} to {person.name}. Use the new one."
    else:
        detail = f"This person's address has changed, and is no longer {email}. Ask them for the new one."
    advice = (
        "If somebody else has the old one now, a site administrator can invite them: choose Reuse a former address "
        "under Add a member, or use `turnwell role grant --reuse-address` (`reuse_address` in POST grants/)."
    )
    return Invalid.at("email", f"{detail} {advice}")


def _person(principal: Principal, email: str, scope: Scope, *, reuse_address: bool) -> Account:
    if person := Account.objects.people().called(email).first():
        return person
    if moved := Account.objects.formerly_at([email]).get(email):
        if not reuse_address:
            raise address_has_changed(principal, email, moved)
        principal.require_administrator("reuse a former address")
    person = new_person(email)
    save_changes(principal, person, {}, scope)
    return person


def group_named(provider_name: str | None, name: str) -> Group:
    providers = Provider.objects.all()
    if provider_name:
        provider = providers.resolve(provider_name, "provider")
    elif len(providers) == 1:
        provider = providers[0]
    else:
        listed = ", ".join(each.name for each in providers) or "an administrator has to connect one first"
        raise Invalid.at("provider", f"Name the provider whose group this is: {listed}.")
    return Group.objects.get_or_create(provider=provider, name=name)[0]


def role_named(name: str, roles: Mapping[str, Role]) -> Role:
    if name.lower() not in roles:
        raise Invalid.at("role", unknown_name_message("role", name, roles))
    return roles[name.lower()]


def require_held_on(role: Role, scope: Scope) -> None:
    if scope.kind not in role.scope_kinds:
        places = " or ".join("the whole site" if kind == "site" else f"a {kind}" for kind in role.scope_kinds)
        raise Invalid.at("role", f"The role {role.name} is held on {places}, not on {scope.label}.")


def _grantable(principal: Principal, entry: RoleSpec) -> tuple[Role, Scope]:
    role = role_named(entry.role, CustomRole.objects.with_built_in([entry.role.lower()]))
    scope = resolve_scope(principal, entry)
    require_holding(principal, role, scope)
    require_held_on(role, scope)
    return role, scope


def _require_over(principal: Principal, grant: Grant) -> None:
    require_holding(principal, CustomRole.objects.with_built_in([grant.role])[grant.role], grant.scope)


def require_holding(principal: Principal, role: Role, scope: Scope) -> None:
    principal.require(Permission.MANAGE_MEMBERS, scope)
    if not all(principal.can(permission, scope) for permission in role.permissions):
        detail = f"The role {role.name} can do more in {scope.label} than you can, so it is not yours to manage."
        raise Forbidden(detail, place=scope)


def new_grant(holder: Account | Group, role: Role, scope: Scope, until: datetime | None) -> Grant:
    """Not yet saved."""
    if isinstance(holder, Group):
        return Grant(group=holder, role=role.name.lower(), scope=scope, until=until)
    return Grant(account=holder, role=role.name.lower(), scope=scope, until=until)


def record_of_grant(principal: Principal, grant: Grant) -> AuditEntry:
    return audit.build_entry(
        principal, "role.grant", grant.holder, grant.scope, new={"role": grant.role, **until_field(grant)}
    )


def members_of(scope: Scope) -> list[dict[str, str]]:
    """Its `members`. Prefetch `grants` in full to read those of many."""
    now = timezone.now()
    held = [grant for grant in scope.grants.all() if not grant.until or grant.until > now]
    listed = [grant for grant in held if not grant.account or grant.account.kind == Account.Kind.PERSON]
    return [_as_member(grant) for grant in sorted(listed, key=lambda grant: grant.pk)]


def _as_member(grant: Grant) -> dict[str, str]:
    if grant.group:
        return {
            "group": grant.group.name,
            "provider": grant.group.provider.name,
            "role": grant.role,
            **until_field(grant),
        }
    return {"email": grant.holder, "role": grant.role, **until_field(grant)}


def until_field(grant: Grant) -> dict[str, str]:
    return {"until": format_moment(grant.until)} if grant.until else {}


def _grant(principal: Principal, holder: Account | Group, role: Role, scope: Scope, until: datetime | None) -> Grant:
    grant = holder.grants.filter(role=role.name.lower(), scope=scope).first()
    if not grant:
        grant = new_grant(holder, role, scope, until)
        grant.save()
        audit.record_all([record_of_grant(principal, grant)])
    elif grant.until != until:
        set_until(principal, grant, until)
    return grant


def _spelt(until: datetime | None) -> str | None:
    return format_moment(until) if until else None


end_of = until_field  # MOVED
