"""Messages to named people about a change that affects them. Unlike events, they reach no feed and no webhook."""

from collections.abc import Iterable
from enum import StrEnum

from django.db.models import Q

from tenants import signals
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, CustomRole, Grant, Scope
from tenants.models.accounts import holding_any


class NoticeKind(StrEnum):
    ACCESS = "access"
    QUOTA = "quota"
    STRANDED = "stranded"
    STORAGE_LIMIT = "storage_limit"


def send_notice(accounts: Iterable[Account], kind: NoticeKind, detail: str, page: str) -> None:
    """Call inside the change's transaction. `page` is the path that the notice links to.

    A notice to a service account goes to the person whom it answers to.
    """
    account_ids = {account.responsible_id for account in accounts}
    if account_ids:
        signals.notice_sent.send(None, account_ids=account_ids, kind=kind, detail=detail, page=page)


def accounts_granted(permission: Permission, where: Q) -> list[Account]:
    """The active accounts that have the permission through a grant that matches `where`."""
    roles = [name for name, role in CustomRole.objects.with_built_in().items() if permission in role.permissions]
    grants = Grant.objects.filter(where, role__in=roles)
    return list(Account.objects.filter(holding_any(grants), is_active=True))


def accounts_permitted(permission: Permission, scope: Scope) -> list[Account]:
    """Leaves out a service account that was granted the permission, but whose sponsor lacks it."""
    granted = accounts_granted(permission, Q(scope__in=scope.lineage))
    principals = Principal.of_all(granted)
    return [account for account in granted if principals[account.pk].can(permission, scope)]
