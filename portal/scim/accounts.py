"""Decides which account a provisioned user is. SCIM reaches only the people whom its provider could sign in."""

import re

from scim2_models import UniquenessException

from tenants.models import Account, Identity, Provider, ScimUser
from tenants.models.provisioning import is_object_id
from tenants.services.provisioned_accounts import MIN_UNIQUE_ID_LENGTH, is_bound_to_its_address
from tenants.specs.accounts import EMAIL_PATTERN

_OKTA_ID = "00u[A-Za-z0-9]{17}"
_USER_NAME_CLAIMS = "preferred_username", "upn", "unique_name", "name"


def addresses_of(user: ScimUser) -> list[str]:
    """The user's addresses in the provider's domains. The first is the one that a sign-in is likely to bring."""
    addresses = [user.email, user.folded_name]
    if user.provider.email_claim.rpartition("/")[2] in _USER_NAME_CLAIMS:
        addresses.reverse()
    usable = [address for address in addresses if re.fullmatch(EMAIL_PATTERN, address, re.ASCII)]
    return [address for address in dict.fromkeys(usable) if user.provider.owns(address)]


def find_account(user: ScimUser) -> Account | None:
    """The existing account of a user who has none yet. Raises if their address is somebody else's."""
    account = _account_by_identity(user)
    if account:
        _require_free(user, account)
        return account
    free = []
    for position, address in enumerate(addresses_of(user)):
        account = Account.objects.people().called(address).first()
        if account and position == 0:
            _require_free(user, account)
        account = account or _former_holder(user.provider, address)
        if account and not _why_taken(user, account):
            free.append(account)
    # Several users can share an email address, but never a user name.
    in_use = [found for found in free if found.name.lower() == user.folded_name and _identity_of(found)]
    return next(iter(in_use or free), None)


def may_be_somebody_else(user: ScimUser, earlier: ScimUser, account: Account) -> bool:
    """Whether a deleted user's address has come back with a new id, and no sign-in can tell that it is the same person.

    Activating such an account would let its former holder back in with their password, or pass on their roles.
    """
    return _has_another_id(user, earlier) and not _identity_of(account) and is_bound_to_its_address(account)


def _account_by_identity(user: ScimUser) -> Account | None:
    identities = Identity.objects.filter(issuer=user.provider.issuer).select_related("account")
    if len(user.external_id) < MIN_UNIQUE_ID_LENGTH:
        return None
    identity = (
        identities.filter(subject=user.external_id).first() or identities.filter(object_id=user.external_id).first()
    )
    return identity.account if identity else None


def _former_holder(provider: Provider, address: str) -> Account | None:
    """Somebody whom an administrator has renamed here, while the provider still has the old address."""
    account = Account.objects.people().by_former_address([address]).get(address)
    identity = _identity_of(account) if account else None
    return account if identity and identity.issuer == provider.issuer else None


def _require_free(user: ScimUser, account: Account) -> None:
    reason = _why_taken(user, account)
    if reason:
        advice = "If the address was passed on, an administrator can change that account's address under People."
        raise UniquenessException(detail=f"The account {account.name} {reason}. {advice}")


def _why_taken(user: ScimUser, account: Account) -> str:
    earlier = ScimUser.objects.filter(account=account).first()
    if earlier and not earlier.is_deleted:
        return "is provisioned already, as another user"
    identity = _identity_of(account)
    if not identity:
        return ""
    if identity.issuer != user.provider.issuer:
        return "signs in through another provider" if Provider.objects.filter(issuer=identity.issuer).exists() else ""
    if user.external_id.lower() in (identity.subject.lower(), identity.object_id.lower() or identity.subject.lower()):
        return ""
    replaces_another = earlier and _has_another_id(user, earlier)
    has_other_object_id = is_object_id(user.external_id) and identity.object_id
    has_other_okta_id = all(re.fullmatch(_OKTA_ID, value) for value in (user.external_id, identity.subject))
    if replaces_another or has_other_object_id or has_other_okta_id:
        return "belongs to somebody with another id at the provider"
    return ""


def _has_another_id(user: ScimUser, earlier: ScimUser) -> bool:
    return bool(earlier.external_id) and user.external_id not in ("", earlier.external_id)


def _identity_of(account: Account) -> Identity | None:
    return Identity.objects.filter(account=account).first()
