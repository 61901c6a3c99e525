"""Creates, changes and deletes a provider's groups, and with them the roles that their members hold."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone
from scim2_models import InvalidValueException, UniquenessException

from core.db import locks
from portal.scim.departures import tell_administrators
from portal.scim.payloads import require_length
from portal.scim.schemas import Json
from tenants.auth.principal import Principal
from tenants.auth.roles import ADMINISTRATOR
from tenants.models import Grant, Provider, ScimGroup, ScimUser, Scope
from tenants.models.grants import GrantQuerySet
from tenants.services import audit
from tenants.services.group_memberships import lock_identities, sync_memberships, withdraw_claims
from tenants.services.last_administrator import keeping_an_administrator
from turnwell.errors import NotFound, quoted

_BATCH_SIZE = 1000


class GroupState(NamedTuple):
    document: Json  # `displayName` and `externalId`
    member_keys: set[str]


class _Member(NamedTuple):
    user_id: int
    account_id: int | None


def groups_of(provider: Provider) -> QuerySet[ScimGroup]:
    return ScimGroup.objects.filter(provider=provider)


def fetch_group(provider: Provider, key: str) -> ScimGroup:
    group = groups_of(provider).filter(key=key).first()
    if not group:
        raise NotFound(f"There is no group with the id {quoted(key)}.")
    group.provider = provider
    return group


def document_of(group: ScimGroup) -> Json:
    return {key: value for key, value in (("displayName", group.name), ("externalId", group.external_id)) if value}


@transaction.atomic
def create_group(principal: Principal, provider: Provider, state: GroupState) -> ScimGroup:
    lock_identities(provider)
    group = ScimGroup(provider=provider)
    _save(principal, group, {}, state)
    return group


@transaction.atomic
def change_group(
    principal: Principal, provider: Provider, key: str, change: Callable[[GroupState], GroupState]
) -> ScimGroup:
    locks.lock(locks.SITE)
    lock_identities(provider)
    group = fetch_group(provider, key)
    members = _members_by_key(group.members.all())
    old_names = group.grantable_names
    with _keeping_administrators(principal, group):
        _save(principal, group, members, change(GroupState(document_of(group), set(members))))
    _report_orphaned_roles(group, old_names - group.grantable_names, f"renamed it to {group.name}")
    return group


@transaction.atomic
def delete_group(principal: Principal, provider: Provider, key: str) -> None:
    """The roles that are granted to its names stay, for a group that takes its place."""
    locks.lock(locks.SITE)
    lock_identities(provider)
    group = fetch_group(provider, key)
    account_ids = _account_ids(_members_by_key(group.members.all()).values())
    with _keeping_administrators(principal, group):
        group.delete()
        audit.record(principal, "scim-group.delete", group.name, Scope.objects.site())
        withdraw_claims(provider, account_ids, group.grantable_names)
        sync_memberships(principal, provider, account_ids, group.grantable_names)
    _report_orphaned_roles(group, group.grantable_names, "deleted it")


def _save(principal: Principal, group: ScimGroup, members: dict[str, _Member], state: GroupState) -> None:
    provider = group.provider
    is_new = group.pk is None
    old_document = document_of(group)
    old_names = set() if is_new else group.grantable_names
    joining = _resolve_members(provider, state.member_keys - members.keys())
    leaving = [members[key] for key in members.keys() - state.member_keys]
    if state.document == old_document and not joining and not leaving:
        return
    _assign(group, state.document)
    group.save()
    through = ScimGroup.members.through
    through.objects.filter(scimgroup=group, scimuser__in=[member.user_id for member in leaving]).delete()
    new_rows = [through(scimgroup_id=group.pk, scimuser_id=member.user_id) for member in joining]
    through.objects.bulk_create(new_rows, batch_size=_BATCH_SIZE)

    old = old_document if state.document != old_document else {}
    new = state.document if state.document != old_document else {}
    counts = {label: len(rows) for label, rows in (("members added", joining), ("members removed", leaving)) if rows}
    action = "scim-group.create" if is_new else "scim-group.update"
    audit.record(principal, action, group.name, Scope.objects.site(), old, new | counts)

    if leaving:
        withdraw_claims(provider, _account_ids(leaving), old_names)
    affected = [*joining, *(leaving if old_names == group.grantable_names else members.values())]
    sync_memberships(principal, provider, _account_ids(affected), old_names | group.grantable_names)


def _assign(group: ScimGroup, document: Json) -> None:
    group.name = document["displayName"]
    group.folded_name = group.name.lower()
    group.external_id = document.get("externalId", "")
    group.modified_at = timezone.now()
    require_length("displayName", group.folded_name, 500)
    require_length("externalId", group.external_id, 255)
    if groups_of(group.provider).filter(folded_name=group.folded_name).exclude(pk=group.pk).exists():
        raise UniquenessException(detail=f"A group with the displayName {quoted(group.name)} exists already.")


def _resolve_members(provider: Provider, keys: set[str]) -> list[_Member]:
    """Leaves out deleted users, whom a provider may still list."""
    users = ScimUser.objects.filter(provider=provider, key__in=keys)
    members = _members_by_key(users.filter(is_deleted=False))
    if len(members) < len(keys):
        unknown = keys - set(users.values_list("key", flat=True))
        if unknown:
            advice = "Create the user first. A group cannot be a member."
            raise InvalidValueException(detail=f"There is no user with the id {quoted(min(unknown))}. {advice}")
    return sorted(members.values(), key=lambda member: member.user_id)


def _members_by_key(users: QuerySet[ScimUser]) -> dict[str, _Member]:
    return {key: _Member(pk, account_id) for key, pk, account_id in users.values_list("key", "pk", "account")}


def _account_ids(members: Collection[_Member]) -> list[int]:
    return [member.account_id for member in members if member.account_id]


def _grants_to(provider: Provider, names: set[str]) -> GrantQuerySet:
    return Grant.objects.in_force().filter(group__provider=provider, group__name__in=names)


def _keeping_administrators(principal: Principal, group: ScimGroup) -> AbstractContextManager[None]:
    makes_administrators = _grants_to(group.provider, group.grantable_names).filter(role=ADMINISTRATOR.name).exists()
    return keeping_an_administrator(principal) if makes_administrators else nullcontext()


def _report_orphaned_roles(group: ScimGroup, lost_names: set[str], change: str) -> None:
    grant = _grants_to(group.provider, lost_names).with_related().first()
    if grant:
        detail = (
            f"Roles are granted to {grant.holder}, but the provider has {change}. Its members no longer get those "
            "roles through SCIM. Grant them to the group's present name or id, or revoke them."
        )
        tell_administrators(detail, reverse("organisation-access"))
