"""Handing a person's things over, or stopping them. Each call is all or nothing."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Annotated

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from core.db import locks
from events.services import webhooks
from experiments.controller.reconciler import lock_experiment
from experiments.models import Experiment
from experiments.services import control as experiments
from portal.offboarding.belongings import Belonging, BelongingKind, belongings_of, credentials_of
from quotas.models import QuotaRequest
from quotas.services import requests
from quotas.services.enqueueing import enqueue_scheduling
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Scope
from tenants.services import audit, members, people, sponsorship, tokens
from tenants.services.dependents import checking_dependents_at_the_end, protecting_dependents
from tenants.services.lockout import require_not_last_administrator
from tenants.services.ownership import run_as_of
from tenants.specs.accounts import Email, GrantSpec
from turnwell.errors import Conflict, FieldErrors, Forbidden, Invalid, quoted
from turnwell.references import split_credential_reference
from turnwell.schema import Flag, Spec, single_line, word_list_up_to
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Credential, TimelineEntry, Workload
from workloads.services import control, credentials, viewers

TOKENS_LAST = timedelta(days=7)  # of a service account that is handed over
# These go only when they are named: a role gives power, and stopping a home folder erases it.
HANDED_OVER_BY_DEFAULT = set(BelongingKind) - {
    BelongingKind.ROLE,
    BelongingKind.TOKEN,
    BelongingKind.KUBECONFIG,
    BelongingKind.SIGN_IN_LINK,
}
STOPPED_BY_DEFAULT = set(BelongingKind) - {BelongingKind.ROLE, BelongingKind.HOME}


class StopSpec(Spec):
    items: (
        Annotated[
            list[Annotated[str, single_line(100)]], word_list_up_to(20_000), Field(min_length=1, max_length=20_000)
        ]
        | None
    ) = Field(default=None, description="Ids from the person's belongings. By default, the usual ones.")


class HandOverSpec(StopSpec):
    to: Email = Field(description="Who gets them.")
    end_tokens: Flag = Field(False, description="End the service accounts' present tokens at once, not within 7 days.")


@transaction.atomic
def hand_over(principal: Principal, person: Account, entry: HandOverSpec) -> list[Belonging]:
    """Running work goes on undisturbed, and queued work keeps its place."""
    chosen = _chosen(principal, person, entry.items, HANDED_OVER_BY_DEFAULT)
    heir = Account.objects.people().filter(is_active=True).resolve(entry.to, "to", "active person")
    if heir == person:
        raise Invalid.at("to", "Name somebody else.")
    with checking_dependents_at_the_end(principal):  # a credential is handed over before the work that names it
        return _each(chosen, _Heir(principal, person, heir, ends_tokens=entry.end_tokens).take)


@transaction.atomic
def stop(principal: Principal, person: Account, entry: StopSpec) -> list[Belonging]:
    chosen = _chosen(principal, person, entry.items, STOPPED_BY_DEFAULT)
    # A credential can go only after the work that names it.
    in_order = sorted(
        chosen, key=lambda belonging: (belonging.kind is BelongingKind.ROLE, belonging.kind is BelongingKind.CREDENTIAL)
    )
    return _each(in_order, lambda belonging: _stop(principal, belonging))


@transaction.atomic
def end_access(principal: Principal, person: Account) -> list[Belonging]:
    """Ends their sessions and every credential that is alive because of them. They keep their roles and their work."""
    principal.require_administrator("end somebody's access")
    locks.lock(locks.SITE)
    require_not_last_administrator(principal, person)
    ended = _each(credentials_of(person), lambda belonging: _stop(principal, belonging))
    people.end_credentials(person, Account.objects.resting_on(person))
    audit.record(principal, "person.end-access", person.name, Scope.objects.site())
    return ended


def _chosen(
    principal: Principal, person: Account, ids: Sequence[str] | None, by_default: Collection[BelongingKind]
) -> list[Belonging]:
    principal.require_administrator("hand over or stop what is somebody's")
    locks.lock(locks.SITE)
    found = belongings_of(principal, person)
    if ids is None:
        return [each for each in found if each.kind in by_default]
    wanted = {each.lower() for each in ids}
    if missing := wanted - {each.id.lower() for each in found}:
        raise Invalid.at(
            "items", f"{quoted(min(missing))} is not {person.name}'s, or not any more. Look at the list again."
        )
    return [each for each in found if each.id.lower() in wanted]


def _each(chosen: list[Belonging], act: Callable[[Belonging], None]) -> list[Belonging]:
    problems = FieldErrors()
    for belonging in chosen:
        try:
            with transaction.atomic():
                act(belonging)
        except (Conflict, Forbidden, Invalid) as refusal:
            problems.add("items", f"{belonging.name} ({belonging.id}): {refusal.detail}")
    problems.refuse()
    return chosen


def _stop(principal: Principal, belonging: Belonging) -> None:
    row = belonging.row
    match belonging.kind:
        case BelongingKind.ROLE:
            members.revoke_role(principal, row)
        case BelongingKind.CREDENTIAL:
            credentials.discard_credential(principal, row)
        case BelongingKind.SERVICE_ACCOUNT:
            members.delete_service_account(principal, row)
        case BelongingKind.WEBHOOK:
            webhooks.delete_webhook(principal, row)
        case BelongingKind.EXPERIMENT:
            experiments.cancel_experiment(principal, row)
        case BelongingKind.WORKLOAD if not lock_workload(row).is_final:
            control.cancel(principal, row)
        case BelongingKind.HOME:
            control.delete(principal, row)
        case BelongingKind.QUOTA_REQUEST:
            requests.cancel_quota_request(principal, row)
        case BelongingKind.TOKEN:
            tokens.revoke_token(principal, row)
        case BelongingKind.KUBECONFIG:
            viewers.revoke_kubeconfig(principal, row)
        case BelongingKind.SIGN_IN_LINK:
            tokens.revoke_sign_in_link(principal, row)


class _Heir:
    def __init__(self, principal: Principal, person: Account, heir: Account, *, ends_tokens: bool) -> None:
        self.principal = principal
        self.person = person
        self.heir = heir
        self.ends_tokens = ends_tokens
        self.service_accounts_taken: set[int] = set()

    def take(self, belonging: Belonging) -> None:
        row = belonging.row
        match belonging.kind:
            case BelongingKind.ROLE:
                self.role(row)
            case BelongingKind.CREDENTIAL:
                self.credential(row)
            case BelongingKind.SERVICE_ACCOUNT:
                self.service_account(row)
            case BelongingKind.WEBHOOK:
                webhooks.hand_over_webhook(self.principal, row, self.heir)
            case BelongingKind.EXPERIMENT:
                self.experiment(lock_experiment(row.pk))
            case BelongingKind.WORKLOAD | BelongingKind.HOME:
                self.workload(lock_workload(row))
            case BelongingKind.QUOTA_REQUEST:
                self.quota_request(row)
            case BelongingKind.TOKEN | BelongingKind.KUBECONFIG | BelongingKind.SIGN_IN_LINK:
                raise Conflict(f"A {belonging.noun} cannot be handed over. Stop it.")

    def role(self, grant: Grant) -> None:
        """An heir who has the role already keeps the later of the two ends."""
        held = self.heir.grants.filter(role=grant.role, scope=grant.scope).first()
        ends = [grant.until, held.until] if held else [grant.until]
        until = None if None in ends else max(filter(None, ends)).isoformat()
        where = {kind: grant.scope.name_if(kind) for kind in ("project", "department")}
        entry = GrantSpec.parse({"email": self.heir.name, "role": grant.role, "until": until, **where})
        members.grant_role(self.principal, entry)
        members.revoke_role(self.principal, grant)

    def credential(self, credential: Credential) -> None:
        if Credential.objects.filter(owner=self.heir).called(credential.name).exists():
            advice = "Hand the work over without this one, and theirs is used. Then stop this one."
            raise Conflict(f"{self.heir.name} has a credential of that name. {advice}")
        refusal = f"Credential {credential.name} cannot be handed over by itself"
        with protecting_dependents(self.principal, credential, refusal):
            Credential.objects.filter(pk=credential.pk).update(owner=self.heir)
        self.record("credential", credential.name, credential.scope)

    def service_account(self, account: Account) -> None:
        """Those that it has made go along, since whoever holds its token can have seen theirs."""
        dependants = Account.objects.resting_on(account).filter(is_active=True)
        for member in account, *dependants:
            if member.pk not in self.service_accounts_taken:
                self.service_accounts_taken.add(member.pk)
                self.one_service_account(member)

    def one_service_account(self, account: Account) -> None:
        try:
            members.require_may_manage_service_account(Principal.of(self.heir), account)
        except Forbidden:
            raise Conflict(
                f"{self.heir.name} may not manage {account.name}. Give them, or hand over, a role that may."
            ) from None
        # Whoever left has seen its tokens, which must not come to open the heir's files.
        site = Scope.objects.site()
        before = run_as_of(account, site)
        account.answers_to = self.heir
        account.sponsor = self.heir
        account.grace_until = None
        account.run_as = before.model_dump(exclude_defaults=True)
        account.save(update_fields=["answers_to", "sponsor", "grace_until", "run_as"])
        for workload in account.workloads.filter(ended_at=None):
            workload.changers.add(self.person)
        QuotaRequest.objects.filter(requester=account, first_requester=None).update(first_requester=self.person)
        ends_now = self.ends_tokens or run_as_of(account, site) != before
        sponsorship.retire_tokens_of(account, timezone.now() + (timedelta() if ends_now else TOKENS_LAST))
        self.record("service-account", account.name, account.home)

    def experiment(self, experiment: Experiment) -> None:
        if experiment.requester.responsible_id != self.person.pk:
            return  # it has come along with its service account
        trials = Workload.objects.filter(as_trial__experiment=experiment)
        self.require_able(experiment.first_workload())
        for trial in trials.filter(ended_at=None).order_by("pk"):
            self.workload(lock_workload(trial))
        trials.update(requester=self.heir)
        Experiment.objects.filter(pk=experiment.pk).update(requester=self.heir)
        self.record("experiment", experiment.key, experiment.project)

    def workload(self, workload: Workload) -> None:
        if workload.requester.responsible_id != self.person.pk:
            return
        self.require_able(workload)
        workload.requester = self.heir
        workload.save(update_fields=["requester"])
        workload.replace_sharees([account_id for account_id in workload.shared_with if account_id != self.heir.pk])
        workload.changers.add(self.person)  # so that they still cannot approve what they asked for
        message = f"{self.principal.name} handed it over from {self.person.name} to {self.heir.name}."
        TimelineEntry.objects.create(workload=workload, kind="changed", message=message, actor=self.principal.name)
        self.record("workload", workload.key, workload.project)
        enqueue_scheduling(workload.pool_ids)

    def quota_request(self, request: QuotaRequest) -> None:
        request.first_requester = request.first_requester or self.person
        if not Principal.of(self.heir).can(Permission.REQUEST_QUOTA, request.scope):
            raise Conflict(f"{self.heir.name} may not ask for quota for {request.scope.label}.")
        request.requester = self.heir
        request.save(update_fields=["requester", "first_requester"])
        self.record("quota-request", request.label, request.scope)

    def require_able(self, workload: Workload) -> None:
        if not Principal.of(self.heir).can(Permission.SUBMIT, workload.project):
            raise Conflict(f"{self.heir.name} may not submit to {workload.project.name}. Give them a role there.")
        usable = Credential.objects.usable_by(self.heir, workload.project)
        for reference in workload.credential_references if not workload.is_final or workload.is_trial else ():
            if not usable.called(reference).exists():
                name = split_credential_reference(reference)[1]
                raise Conflict(f"It uses credential {name}, which {self.heir.name} has not. Hand that over too.")

    def record(self, noun: str, target: str, scope: Scope) -> None:
        old, new = {"owner": self.person.name}, {"owner": self.heir.name}
        audit.record(self.principal, f"{noun}.hand-over", target, scope, old, new)
