"""The Unix user and groups as which somebody's workloads and file browser run."""

from collections.abc import Collection, Mapping
from typing import Any

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Scope
from tenants.services.saving import save_changes
from tenants.specs.accounts import RunAsSpec, ServiceAccountChange
from turnwell.schema import Spec


class RunAsResolver:
    """Reads what is set for these accounts and scopes, in three queries for them all."""

    def __init__(self, accounts: Collection[Account], scopes: Collection[Scope]) -> None:
        account_ids = {pk for account in accounts for pk in (account.pk, account.responsible_id)}
        scope_ids = {pk for scope in scopes for pk in scope.lineage}
        self._assigned = dict(Account.objects.filter(pk__in=account_ids).values_list("pk", "run_as"))
        self._claimed = dict(Identity.objects.filter(account_id__in=account_ids).values_list("account_id", "run_as"))
        self._scope_defaults = dict(Scope.objects.filter(pk__in=scope_ids).values_list("pk", "run_as"))

    def run_as(self, account: Account | None, scope: Scope) -> RunAsSpec:
        """Takes the first UID and the first GID that is set, and all further groups.

        It looks at what an administrator has assigned, then at the provider's claims, and then at the scopes from this
        one up to the site. A service account with nothing assigned runs as the person whom it answers to.
        """
        layers = []
        if account:
            account_id = account.pk if self._assigned[account.pk] else account.responsible_id
            layers = [self._assigned[account_id], self._claimed.get(account_id, {})]
        layers += [self._scope_defaults[scope_id] for scope_id in reversed(scope.lineage)]
        uid = next((layer["uid"] for layer in layers if "uid" in layer), None)
        gid = next((layer["gid"] for layer in layers if "gid" in layer), None)
        groups = sorted({group for layer in layers for group in layer.get("groups", ())})
        return RunAsSpec.model_construct(uid=uid, gid=gid or uid, groups=groups)


def run_as_of(account: Account | None, scope: Scope) -> RunAsSpec:
    return RunAsResolver([account] if account else [], [scope]).run_as(account, scope)


def run_as_within(principal: Principal, scope: Scope) -> RunAsSpec:
    """For data that a whole department shares. A member of one project must not get more there than in a workload."""
    if not principal.can(Permission.SUBMIT, scope):
        projects = Scope.objects.allowing(principal, Permission.SUBMIT).filter(path__startswith=scope.path)
        scope = projects.order_by("pk").first() or scope
    return run_as_of(principal.account, scope)


def run_as_change(principal: Principal, current: Mapping[str, Any], spec: Spec) -> dict[str, Any]:
    """The `run_as` to save, if the spec changes it. Only an administrator may, since a UID opens that user's files."""
    given = spec.given("run_as")
    wanted = given["run_as"].model_dump(exclude_defaults=True) if given.get("run_as") else {}
    if not given or wanted == current:
        return {}
    principal.require_administrator("say as whom workloads run")
    return {"run_as": wanted}


@transaction.atomic
def change_service_account(principal: Principal, account: Account, spec: ServiceAccountChange) -> Account:
    principal.require_administrator("say as whom workloads run")
    save_changes(principal, account, run_as_change(principal, account.run_as, spec), account.home)
    return account


def describe_run_as(run_as: Mapping[str, Any]) -> str:
    parts = [f"{name.upper()} {run_as[name]}" for name in ("uid", "gid") if run_as.get(name)]
    if run_as.get("groups"):
        parts.append("groups " + " ".join(map(str, run_as["groups"])))
    return ", ".join(parts)
