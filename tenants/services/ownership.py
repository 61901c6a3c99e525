"""As which Unix user and groups somebody's workloads and file browser run."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from tenants.entries import RunAsEntry, ServiceAccountChange
from tenants.models import Account, Identity, Scope
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services.saving import save_changes
from turnwell.schema import Entry


def run_as_of(account: Account | None, scope: Scope) -> RunAsEntry:
    """The first user and the first group that is set, from the account up to the site. Further groups add up."""
    keys = [account.pk, account.responsible_id] if account else []
    own = dict(Account.objects.filter(pk__in=keys).values_list("pk", "run_as"))
    keys = keys[:1] if keys and own[keys[0]] else keys[1:]  # a service account that has none takes its creator's
    claimed = Identity.objects.filter(account__in=keys).values_list("run_as", flat=True)
    above = Scope.objects.filter(pk__in=scope.lineage).order_by("-path").values_list("run_as", flat=True)
    layers = [*(own[key] for key in keys), *claimed, *above]
    uid, gid = (next((each[name] for each in layers if name in each), None) for name in ("uid", "gid"))
    groups = sorted({group for each in layers for group in each.get("groups", ())})
    return RunAsEntry.model_construct(uid=uid, gid=gid or uid, groups=groups)


def run_as_within(principal: Principal, scope: Scope) -> RunAsEntry:
    """For what all of a department shares. A member of one project must not get more here than in a workload."""
    if not principal.can(Permission.SUBMIT, scope):
        projects = Scope.objects.allowing(principal, Permission.SUBMIT).filter(path__startswith=scope.path)
        scope = projects.order_by("pk").first() or scope
    return run_as_of(principal.account, scope)


def run_as_change(principal: Principal, before: Mapping[str, Any], entry: Entry) -> dict[str, Any]:
    """The value to save, if the entry changes it. Whoever chooses a UID can read that user's files."""
    given = entry.given("run_as")
    after = given["run_as"].model_dump(exclude_defaults=True) if given.get("run_as") else {}
    if not given or after == before:
        return {}
    principal.require_administrator("say as whom workloads run")
    return {"run_as": after}


@transaction.atomic
def change_service_account(principal: Principal, account: Account, entry: ServiceAccountChange) -> Account:
    principal.require_administrator("say as whom workloads run")
    save_changes(principal, account, run_as_change(principal, account.run_as, entry), account.home)
    return account


def described(run_as: Mapping[str, Any]) -> str:
    parts = [f"{name.upper()} {run_as[name]}" for name in ("uid", "gid") if run_as.get(name)]
    groups = " ".join(map(str, run_as.get("groups") or ()))
    return ", ".join([*parts, *([f"groups {groups}"] if groups else [])])
