"""Tells people once that a storage limit is nearly reached, and once that it is."""

from django.db import transaction
from django.db.models import Q

from events.services.sent_notices import SentNotices
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.services.notices import NoticeKind, accounts_granted, send_notice
from workloads.models.storage_totals import counted_volumes, totals_of
from workloads.selectors.storage_limits import StorageLimit, StorageState, limits_for

# Below this part of its limit, a scope can be warned again. A job that replaces its checkpoints goes up and down.
RECOVERED_BELOW = 0.7

_sent = SentNotices("storage-limit:")


def warn_of_storage_limits() -> None:
    """A limit that is set to another size can be warned of again."""
    pressed = [limit for limit in limits_for(Principal.system()) if limit.fraction >= RECOVERED_BELOW]
    sent_keys = _sent.sent_keys()
    outdated = sent_keys - {_key(limit, state) for limit in pressed for state in StorageState}
    if outdated:
        _sent.release(outdated)
    for limit in pressed:
        if limit.state is not StorageState.OK and _key(limit, limit.state) not in sent_keys:
            _warn(limit)


@transaction.atomic
def _warn(limit: StorageLimit) -> None:
    if _sent.claim(_key(limit, limit.state)):
        _sent.claim(_key(limit, StorageState.LOW))  # whoever hears that it is full needs no warning on the way down
        send_notice(_concerned_accounts(limit.scope), NoticeKind.STORAGE_LIMIT, limit.status_message, limit.url)


def _key(limit: StorageLimit, state: StorageState) -> str:
    return f"{limit.scope.pk}:{limit.size}:{state}"


def _concerned_accounts(scope: Scope) -> list[Account]:
    """Those who administer the scope or a part of it, and those who store something there and still have a role."""
    above_or_inside = Q(scope__in=scope.lineage) | Q(scope__path__startswith=scope.path)
    ids = {account.pk for account in accounts_granted(Permission.MANAGE_CATALOG, above_or_inside)}
    project_ids = list(Scope.objects.projects().filter(path__startswith=scope.path).values_list("pk", flat=True))
    for totals in totals_of(project_ids).values():
        ids.update(map(int, totals.by_account))
    for holder_ids in counted_volumes().filter(scope__in=project_ids).values_list("owner", "home_of__requester"):
        ids.update(filter(None, holder_ids))
    accounts = list(Account.objects.filter(pk__in=ids, is_active=True))
    principals = Principal.of_all(accounts)
    return [account for account in accounts if principals[account.pk].can_within(Permission.VIEW, scope)]
