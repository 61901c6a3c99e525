"""What follows when the provider disables or deletes somebody, or enables them again."""

from collections import Counter

from django.urls import reverse

from portal.offboarding.belongings import BelongingKind, belongings_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, ScimUser, Scope
from tenants.services import audit, people
from tenants.services.notices import NoticeKind, accounts_permitted, send_notice
from turnwell.errors import Conflict
from turnwell.quantities import format_count


class LastAdministrator(Conflict):
    """The account cannot be deactivated, because no administrator could sign in afterwards."""


def apply_activity(principal: Principal, user: ScimUser) -> None:
    """Makes the account as active as the user. An administrator's own deactivation is never undone."""
    account = user.account
    if not account or account.is_active == user.is_active:
        return
    if user.is_active and not user.has_deactivated_account:
        return
    try:
        people.set_active(principal, account, active=user.is_active)
    except Conflict as conflict:
        raise LastAdministrator(f"{account.name} cannot be deactivated. {conflict.detail}") from None
    user.has_deactivated_account = not user.is_active
    user.save(update_fields=["has_deactivated_account"])
    if not user.is_active:
        _report_belongings(principal, account)


def sign_out_last_administrator(principal: Principal, user: ScimUser) -> None:
    """The account stays active, so that a mistake at the provider cannot lock the site. All it holds ends, once."""
    account = user.account
    if not account or not user.is_active:
        return
    ScimUser.objects.filter(pk=user.pk).update(is_active=False)
    people.end_credentials(account, Account.objects.resting_on(account))
    audit.record(principal, "person.end-access", account.name, Scope.objects.site())
    detail = (
        f"Provider {principal.scim_provider} has disabled {account.name}. Their sessions and tokens have ended, but "
        "the account stays active, because no other administrator could sign in. Make another administrator, and "
        "then deactivate it."
    )
    tell_administrators(detail, reverse("person", args=[account.pk]))


def report_reused_address(principal: Principal, account: Account) -> None:
    detail = (
        f"Provider {principal.scim_provider} has a new user at {account.name}, whose account stays deactivated. "
        "If that is the same person, activate it. If not, delete the user at the provider, change this account's "
        "address, and add the user again."
    )
    tell_administrators(detail, reverse("person", args=[account.pk]))


def tell_administrators(detail: str, page: str) -> None:
    send_notice(accounts_permitted(Permission.MANAGE_SITE, Scope.objects.site()), NoticeKind.ACCESS, detail, page)


def _report_belongings(principal: Principal, account: Account) -> None:
    """Says nothing about somebody who leaves only roles, so that the end of a term sends no flood."""
    belongings = [belonging for belonging in belongings_of(principal, account) if belonging.kind != BelongingKind.ROLE]
    if not belongings:
        return
    counts = Counter(belonging.noun for belonging in belongings)
    listed = ", ".join(format_count(count, noun) for noun, count in counts.items())
    detail = (
        f"Provider {principal.scim_provider} has disabled {account.name}, who leaves behind: {listed}. Running work "
        "goes on, and nothing stored is deleted. Hand it over, or stop it."
    )
    if any(belonging.kind is BelongingKind.SCIM_TOKEN for belonging in belongings):
        detail += " They have seen the SCIM token, so rotate it."
    tell_administrators(detail, reverse("person-leaving", args=[account.pk]))
