"""Joins what SCIM says about a person with who they turn out to be at their first sign-in."""

from django.db.models import Q

from tenants.auth.principal import Principal
from tenants.auth.roles import ADMINISTRATOR
from tenants.models import Account, Identity, Provider, ScimUser
from tenants.services.group_memberships import remember_claims, sync_memberships
from turnwell.errors import Forbidden

# A shorter `externalId` is a nickname or a staff number, which could equal somebody else's subject by chance.
MIN_UNIQUE_ID_LENGTH = 16


def find_provisioned_user(provider: Provider, email: str, ids: tuple[str, ...]) -> ScimUser | None:
    """The user whom a first sign-in is about. `ids` are the subject and the object id in its claims."""
    unique_ids = [value for value in ids if len(value) >= MIN_UNIQUE_ID_LENGTH]
    matches = Q(external_id__in=unique_ids) | Q(folded_name=email) | Q(email=email)
    users = ScimUser.objects.filter(matches, provider=provider, is_deleted=False).select_related("account")

    def closeness(user: ScimUser) -> tuple[bool, bool, bool]:
        has_the_account = user.account is not None and user.account.name.lower() == email
        return user.external_id in unique_ids, has_the_account, user.folded_name == email

    return max(users.order_by("pk"), key=closeness, default=None)


def account_to_take_up(user: ScimUser | None, email: str) -> Account | None:
    """The account for a first sign-in with this address. A provisioned account may be under the user's other one."""
    named = Account.objects.people().called(email).first()
    if user and not user.is_active and not user.account:
        raise Forbidden(f"{email} is disabled at the identity provider.")
    if not user or not user.account or user.account == named:
        return named
    if not is_bound_to_its_address(user.account) and not Identity.objects.filter(account=user.account).exists():
        return user.account
    if named:
        return named
    raise Forbidden(
        f"The provider lists {email} under the account {user.account.name}, which is in use or is an administrator's. "
        f"If that is the same person, an administrator can change its address to {email}, and reset its sign-in."
    )


def is_bound_to_its_address(account: Account) -> bool:
    """Whether SCIM must neither rename the account nor open it to another address, which would be a takeover."""
    has_password = bool(account.password) and account.has_usable_password()
    if has_password or account.grants.filter(role=ADMINISTRATOR.name).exists():
        return True
    return bool(account.last_login) and not Identity.objects.filter(account=account).exists()


def attach_account(principal: Principal, user: ScimUser, account: Account) -> None:
    """For a saved user who had no account. It gets the groups that they are in already."""
    remember_claims(user.provider, account)
    user.account = account
    user.save(update_fields=["account", "has_deactivated_account"])
    sync_memberships(principal, user.provider, [account.pk])
