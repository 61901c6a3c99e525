"""Gives and takes the roles of people, groups and service accounts, and creates and deletes service accounts."""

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
from tenants.services import audit, invitations, sponsorship
from tenants.services.last_administrator import keeping_an_administrator
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.scopes import resolve_scope
from tenants.services.tokens import create_token
from tenants.specs.accounts import GrantSpec, RoleSpec, ServiceAccountSpec, TokenSpec
from tenants.specs.members import format_moment
from turnwell.errors import Conflict, Forbidden, Invalid, unknown_name_message

_MAX_ENDED_ROLES = 200  # removed in one run, during which the site is locked


@transaction.atomic
def grant_role(principal: Principal, spec: GrantSpec) -> Grant:
    """Neither the person nor any member of the group needs to have signed in yet."""
    locks.lock(locks.SITE)
    role, scope = _resolve_grantable(principal, spec)
    require_end_to_come(spec.until)
    holder: Account | Group
    if spec.email:
        holder = _find_or_invite_person(principal, spec.email, scope, reuse_address=spec.reuse_address)
    elif spec.group:
        holder = find_or_create_group(spec.provider, spec.group)
    else:
        services = Account.objects.visible_to(principal).services().filter(is_active=True)
        holder = services.resolve(spec.service_account or "", "service_account", "service account")
    return _save_grant(principal, holder, role, scope, spec.until)


@transaction.atomic
def revoke_role(principal: Principal, grant: Grant) -> None:
    locks.lock(locks.SITE)
    _require_may_manage_grant(principal, grant)
    with _guarding_lockout(principal, grant):
        deleted, _ = Grant.objects.filter(pk=grant.pk).delete()
        if deleted:
            audit.record(principal, "role.revoke", grant.holder, grant.scope, old=_role_fields(grant))


def set_until(principal: Principal, grant: Grant, until: datetime | None) -> None:
    """Changes or removes the end of a role. The caller holds the site's lock."""
    _require_may_manage_grant(principal, grant)
    old_until = grant.until
    with _guarding_lockout(principal, grant):
        grant.until = until
        grant.save(update_fields=["until"])
    audit.record_all([build_until_entry(principal, grant, old_until)])


def remove_ended_roles() -> None:
    """A role gives nothing from its `until` on. This records its end, and stops what depended on it."""
    ended = Grant.objects.filter(until__lte=timezone.now())
    if not ended.exists():
        return
    with transaction.atomic():
        locks.lock(locks.SITE)
        for grant in ended.with_related().order_by("pk")[:_MAX_ENDED_ROLES]:
            revoke_role(Principal.system(), grant)


@transaction.atomic
def create_service_account(principal: Principal, spec: ServiceAccountSpec) -> tuple[Account, str]:
    """Returns the account and its first token, which cannot be read again."""
    locks.lock(locks.SITE)
    role, scope = _resolve_grantable(principal, spec)
    find_existing(principal, Account.objects.services(), spec.name, SaveMode.CREATE, "service account")
    account = Account(kind=Account.Kind.SERVICE, name=spec.name, made_in=scope)
    account.set_unusable_password()
    if principal.account and not principal.is_administrator:
        account.answers_to_id = principal.account.responsible_id
    sponsorship.sponsor_service_account(principal, account)
    save_changes(principal, account, spec.given("title"), scope)
    _save_grant(principal, account, role, scope, until=None)
    token_spec = TokenSpec(name=spec.name).model_copy(update={"expires_in": spec.expires_in})
    _, secret = create_token(principal, token_spec, account)
    return account, secret


@transaction.atomic
def delete_service_account(principal: Principal, account: Account) -> None:
    """Ends the account's access. Its row stays, because workloads and the audit log name it."""
    require_may_manage_service_account(principal, account)
    for grant in account.grants.all():
        revoke_role(principal, grant)
    sponsorship.end_tokens_of(account)
    if Account.objects.filter(pk=account.pk, is_active=True).update(is_active=False):
        audit.record(principal, "service-account.delete", account.name, account.home)


def require_may_manage_service_account(principal: Principal, account: Account) -> None:
    """A token of the account gives all its roles, so the principal must be able to grant every one of them."""
    principal.require(Permission.MANAGE_MEMBERS, account.home)
    for grant in account.grants.select_related("scope"):
        _require_may_manage_grant(principal, grant)


def require_may_issue_token(principal: Principal, account: Account) -> None:
    """With the token of an account that counts as somebody else, a person could approve their own request."""
    require_may_manage_service_account(principal, account)
    caller_id = principal.account.responsible_id if principal.account else None
    if not principal.is_administrator and account.answers_to_id != caller_id:
        raise Forbidden(f"Only whoever made {account.name}, or a site administrator, may give it a new token.")
    reason = why_no_token_works(account)
    if reason:
        raise Conflict(reason)


def why_no_token_works(account: Account) -> str:
    """Empty unless the service account has stopped."""
    reason = CredentialValidity([account]).why_account_stopped(account)
    advice = "A site administrator can hand it over, under People. Until then no token of it works."
    return reason and f"Service account {account.name} has stopped. {reason} {advice}"


def require_may_manage_role(principal: Principal, role: Role, scope: Scope) -> None:
    """Nobody gives or takes a role that can do more than they can."""
    principal.require(Permission.MANAGE_MEMBERS, scope)
    if not all(principal.can(permission, scope) for permission in role.permissions):
        detail = f"The role {role.name} can do more in {scope.label} than you can, so it is not yours to manage."
        raise Forbidden(detail, place=scope)


def require_end_to_come(until: datetime | None) -> None:
    if until and until <= timezone.now():
        advice = "Give a later one, or leave it out for a role with no end."
        raise Invalid.at("until", f"That time has passed. A date means its first moment, in UTC. {advice}")


def require_role_fits_scope(role: Role, scope: Scope) -> None:
    if scope.kind not in role.scope_kinds:
        places = " or ".join("the whole site" if kind == "site" else f"a {kind}" for kind in role.scope_kinds)
        raise Invalid.at("role", f"The role {role.name} is held on {places}, not on {scope.label}.")
    if not scope.path.startswith(role.branch_path):
        raise Invalid.at("role", f"The role {role.name} is held only inside department {role.department}.")


def resolve_role(name: str, roles: Mapping[str, Role]) -> Role:
    if name.lower() not in roles:
        raise Invalid.at("role", unknown_name_message("role", name, roles))
    return roles[name.lower()]


def find_or_create_group(provider_name: str | None, name: str) -> Group:
    providers = Provider.objects.all()
    if provider_name:
        provider = providers.resolve(provider_name, "provider")
    elif len(providers) == 1:
        provider = providers[0]
    else:
        choices = ", ".join(provider.name for provider in providers) or "an administrator has to connect one first"
        raise Invalid.at("provider", f"Name the provider whose group this is: {choices}.")
    group, _ = Group.objects.get_or_create(provider=provider, name=name)
    return group


def former_address_error(principal: Principal, email: str, person: Account) -> Invalid:
    """A second account under an abandoned address would give its roles to whoever gets that address next."""
    if Account.objects.visible_to(principal).filter(pk=person.pk).exists():
        detail = f"This person's address has changed from {email} to {person.name}. Use the new one."
    else:
        detail = f"This person's address has changed, and is no longer {email}. Ask them for the new one."
    advice = (
        "If somebody else has the old one now, a site administrator can invite them: choose Reuse a former address "
        "under Add a member, or use `turnwell role grant --reuse-address` (`reuse_address` in POST grants/)."
    )
    return Invalid.at("email", f"{detail} {advice}")


def build_person(email: str) -> Account:
    person = Account(kind=Account.Kind.PERSON, name=email)
    person.set_unusable_password()
    return person


def build_grant(holder: Account | Group, role: Role, scope: Scope, until: datetime | None) -> Grant:
    if isinstance(holder, Group):
        return Grant(group=holder, role=role.name.lower(), scope=scope, until=until)
    return Grant(account=holder, role=role.name.lower(), scope=scope, until=until)


def build_grant_entry(principal: Principal, grant: Grant) -> AuditEntry:
    return audit.build_entry(principal, "role.grant", grant.holder, grant.scope, new=_role_fields(grant))


def build_until_entry(principal: Principal, grant: Grant, old_until: datetime | None) -> AuditEntry:
    old = {"role": grant.role, "until": format_moment(old_until) if old_until else None}
    new = {"role": grant.role, "until": None, **until_field(grant)}
    return audit.build_entry(principal, "role.set-until", grant.holder, grant.scope, old, new)


def members_of(scope: Scope) -> list[dict[str, str]]:
    """The scope's `members`, as a site file has them. For many scopes, prefetch `grants` with their related rows."""
    now = timezone.now()
    members = []
    for grant in sorted(scope.grants.all(), key=lambda grant: grant.pk):
        if grant.until and grant.until <= now:
            continue
        if grant.group:
            members.append({"group": grant.group.name, "provider": grant.group.provider.name, **_role_fields(grant)})
        elif grant.account and grant.account.kind == Account.Kind.PERSON:
            members.append({"email": grant.account.name, **_role_fields(grant)})
    return members


def until_field(grant: Grant) -> dict[str, str]:
    """The role's end, as a site file has it. Empty for a role without one."""
    return {"until": format_moment(grant.until)} if grant.until else {}


def _role_fields(grant: Grant) -> dict[str, str]:
    return {"role": grant.role, **until_field(grant)}


def _guarding_lockout(principal: Principal, grant: Grant) -> AbstractContextManager[None]:
    return keeping_an_administrator(principal) if grant.role == ADMINISTRATOR.name else nullcontext()


def _find_or_invite_person(principal: Principal, email: str, scope: Scope, *, reuse_address: bool) -> Account:
    person = Account.objects.people().called(email).first()
    if person:
        return person
    former_owner = Account.objects.by_former_address([email]).get(email)
    if former_owner:
        if not reuse_address:
            raise former_address_error(principal, email, former_owner)
        principal.require_administrator("reuse a former address")
    person = build_person(email)
    save_changes(principal, person, {}, scope)
    invitations.invite(principal, [person])
    person.is_newly_invited = True
    return person


def _resolve_grantable(principal: Principal, spec: RoleSpec) -> tuple[Role, Scope]:
    role = resolve_role(spec.role, CustomRole.objects.visible_to(principal).with_built_in([spec.role.lower()]))
    scope = resolve_scope(principal, spec)
    require_may_manage_role(principal, role, scope)
    require_role_fits_scope(role, scope)
    return role, scope


def _require_may_manage_grant(principal: Principal, grant: Grant) -> None:
    require_may_manage_role(principal, CustomRole.objects.with_built_in([grant.role])[grant.role], grant.scope)


def _save_grant(
    principal: Principal, holder: Account | Group, role: Role, scope: Scope, until: datetime | None
) -> Grant:
    grant = holder.grants.filter(role=role.name.lower(), scope=scope).first()
    if not grant:
        grant = build_grant(holder, role, scope, until)
        grant.save()
        audit.record_all([build_grant_entry(principal, grant)])
    elif grant.until != until:
        set_until(principal, grant, until)
    return grant
