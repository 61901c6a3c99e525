"""As which Unix user and groups somebody's workloads and file browser run."""

from collections.abc import Collection, Mapping
from typing import Any

from django.db import transaction

from core.db.statements import prepared
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Scope
from tenants.services.saving import save_changes
from tenants.specs.accounts import RunAsSpec, ServiceAccountChange
from turnwell.schema import Spec


def run_as_of(account: Account | None, scope: Scope) -> RunAsSpec:
    return RunAsResolver([account] if account else [], [scope]).run_as(account, scope)


class RunAsResolver:
    """Reads what is set for these accounts and scopes, all at once."""

    def __init__(self, accounts: Collection[Account], scopes: Collection[Scope]) -> None:
        keys = {key for account in accounts for key in (account.pk, account.responsible_id)}
        self.own, self.claimed = dict(_set_on_accounts(keys)), _claimed_by(keys)
        self.above = dict(_set_on_scopes({key for scope in scopes for key in scope.lineage}))

    def run_as(self, account: Account | None, scope: Scope) -> RunAsSpec:
        """The first user and the first group that is set, from the account up to the site. Further groups add up."""
        layers = []
        if account:
            key = account.pk if self.own[account.pk] else account.responsible_id  # or else a service account's creator
            layers = [self.own[key], *(each for owner, each in self.claimed if owner == key)]
        layers += [self.above[key] for key in reversed(scope.lineage)]
        uid, gid = (next((each[name] for each in layers if name in each), None) for name in ("uid", "gid"))
        groups = sorted({group for each in layers for group in each.get("groups", ())})
        return RunAsSpec.model_construct(uid=uid, gid=gid or uid, groups=groups)


@prepared
def _set_on_accounts(keys: Collection[int]) -> Any:
    return Account.objects.filter(pk__in=keys).values_list("pk", "run_as")


@prepared
def _claimed_by(keys: Collection[int]) -> Any:
    return Identity.objects.filter(account__in=keys).values_list("account", "run_as")


@prepared
def _set_on_scopes(keys: Collection[int]) -> Any:
    return Scope.objects.filter(pk__in=keys).values_list("pk", "run_as")


def run_as_within(principal: Principal, scope: Scope) -> RunAsSpec:
    """For what all of a department shares. A member of one project must not get more here than in a workload."""
    if not principal.can(Permission.SUBMIT, scope):
        projects = Scope.objects.allowing(principal, Permission.SUBMIT).filter(path__startswith=scope.path)
        scope = projects.order_by("pk").first() or scope
    return run_as_of(principal.account, scope)


def run_as_change(principal: Principal, before: Mapping[str, Any], entry: Spec) -> dict[str, Any]:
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


def describe_run_as(run_as: Mapping[str, Any]) -> str:
    parts = [f"{name.upper()} {run_as[name]}" for name in ("uid", "gid") if run_as.get(name)]
    groups = " ".join(map(str, run_as.get("groups") or ()))
    return ", ".join([*parts, *([f"groups {groups}"] if groups else [])])


described = describe_run_as  # MOVED

Owners = RunAsResolver  # MOVED
