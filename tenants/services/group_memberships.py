"""Keeps an account's groups equal to those in its last claims, together with those that SCIM has given it.

Call everything here under `lock_identities`.
"""

from collections import defaultdict
from collections.abc import Collection

from django.utils import timezone

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Account, Group, Identity, Provider, ScimGroup, Scope
from tenants.services import audit

_BATCH_SIZE = 1000


def lock_identities(provider: Provider) -> None:
    """Keeps sign-ins and SCIM from changing the provider's people at the same time. Take the site's lock first."""
    locks.lock(f"identities:{provider.pk}")


def sync_memberships(
    principal: Principal, provider: Provider, account_ids: Collection[int], names: Collection[str] | None = None
) -> None:
    """With `names`, only those groups are looked at."""
    if not account_ids:
        return
    through = Account.groups.through
    rows = through.objects.filter(account__in=account_ids, group__provider=provider)
    if names is not None:
        rows = rows.filter(group__name__in=names)
    row_ids = {(account_id, name): pk for pk, account_id, name in rows.values_list("pk", "account", "group__name")}
    wanted = _claimed(provider, account_ids, names) | _provisioned(provider, account_ids, names)
    left = row_ids.keys() - wanted
    joined = wanted - row_ids.keys()
    if not left and not joined:
        return
    through.objects.filter(pk__in=[row_ids[membership] for membership in left]).delete()
    group_ids = _group_ids(provider, {name for _, name in joined})
    new_rows = [through(account_id=account_id, group_id=group_ids[name]) for account_id, name in joined]
    through.objects.bulk_create(new_rows, batch_size=_BATCH_SIZE)
    _record(principal, left, joined)


def withdraw_claims(provider: Provider, account_ids: Collection[int], names: set[str]) -> None:
    """The provider has said that these people left the group, which is newer than what their last sign-in said."""
    identities = Identity.objects.filter(account__in=account_ids, issuer=provider.issuer)
    stale = [identity for identity in identities if names.intersection(identity.claimed_groups or ())]
    for identity in stale:
        identity.claimed_groups = sorted(set(identity.claimed_groups or ()) - names)
    Identity.objects.bulk_update(stale, ["claimed_groups"], batch_size=_BATCH_SIZE)
    identities.update(groups_at=timezone.now())  # so that an older access token does not bring the group back


def remember_claims(provider: Provider, account: Account) -> None:
    """Call before SCIM first gives the account a group. Until then, all its groups have come from claims."""
    unknown = Identity.objects.filter(account=account, claimed_groups__isnull=True)
    unknown.update(claimed_groups=sorted(account.groups.filter(provider=provider).values_list("name", flat=True)))


def forget_claims(issuer: str) -> None:
    Identity.objects.filter(issuer=issuer).update(claimed_groups=[])


def _claimed(provider: Provider, account_ids: Collection[int], names: Collection[str] | None) -> set[tuple[int, str]]:
    identities = Identity.objects.filter(account__in=account_ids, issuer=provider.issuer)
    return {
        (account_id, name)
        for account_id, claimed in identities.values_list("account", "claimed_groups")
        for name in claimed or ()
        if names is None or name in names
    }


def _provisioned(
    provider: Provider, account_ids: Collection[int], names: Collection[str] | None
) -> set[tuple[int, str]]:
    groups = ScimGroup.objects.filter(provider=provider, members__account__in=account_ids).distinct()
    names_by_group = {
        group.pk: group.grantable_names if names is None else group.grantable_names.intersection(names)
        for group in groups
    }
    rows = ScimGroup.members.through.objects.filter(
        scimgroup__in=[pk for pk, group_names in names_by_group.items() if group_names],
        scimuser__account__in=account_ids,
    )
    return {
        (account_id, name)
        for account_id, group_id in rows.values_list("scimuser__account", "scimgroup")
        for name in names_by_group[group_id]
    }


def _group_ids(provider: Provider, names: set[str]) -> dict[str, int]:
    Group.objects.bulk_create([Group(provider=provider, name=name) for name in names], ignore_conflicts=True)
    return dict(provider.groups.filter(name__in=names).values_list("name", "pk"))


def _record(principal: Principal, left: set[tuple[int, str]], joined: set[tuple[int, str]]) -> None:
    old = _names_by_account(left)
    new = _names_by_account(joined)
    site = Scope.objects.site()
    people = Account.objects.filter(pk__in=old.keys() | new.keys()).order_by("pk").values_list("pk", "name")
    audit.record_all(
        audit.build_entry(principal, "person.groups", name, site, {"groups": old[pk]}, {"groups": new[pk]})
        for pk, name in people
    )


def _names_by_account(memberships: set[tuple[int, str]]) -> dict[int, list[str]]:
    names = defaultdict(list)
    for account_id, name in sorted(memberships):
        names[account_id].append(name)
    return names
