"""Hands a person's belongings over, or stops them. Every call is all or nothing, and reports all its refusals."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Annotated

from django.db import transaction
from pydantic import Field

from core.db import locks
from events.services import webhooks
from experiments.services import control as experiment_control
from experiments.services.hand_over import hand_over_experiment
from portal.offboarding.belongings import Belonging, BelongingKind, belongings_of, credentials_of
from portal.scim.tokens import revoke_scim_token
from quotas.services import hand_over as quota_hand_over
from quotas.services.requests import cancel_quota_request
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.services import audit, members, people, tokens
from tenants.services.dependents import checking_dependents_at_the_end
from tenants.services.hand_over import Succession, hand_over_role, hand_over_service_account
from tenants.services.last_administrator import require_not_last_administrator
from tenants.specs.accounts import Email
from turnwell.errors import Conflict, FieldErrors, Forbidden, Invalid, quoted
from turnwell.schema import Flag, Spec, single_line, word_list_up_to
from workloads.lifecycle.transitions import lock_workload
from workloads.services import control, credentials, viewers
from workloads.services import hand_over as workload_hand_over

_ONLY_STOPPED = {BelongingKind.TOKEN, BelongingKind.KUBECONFIG, BelongingKind.SIGN_IN_LINK, BelongingKind.SCIM_TOKEN}
# A role gives power, stopping a home folder erases it, and provisioning ends with its token. So these happen only to
# items that are named.
HANDED_OVER_BY_DEFAULT = set(BelongingKind) - {BelongingKind.ROLE, *_ONLY_STOPPED}
STOPPED_BY_DEFAULT = set(BelongingKind) - {BelongingKind.ROLE, BelongingKind.HOME, BelongingKind.SCIM_TOKEN}

_MAX_ITEMS = 20_000
_BelongingIds = Annotated[
    list[Annotated[str, single_line(100)]], word_list_up_to(_MAX_ITEMS), Field(min_length=1, max_length=_MAX_ITEMS)
]


class StopSpec(Spec):
    items: _BelongingIds | None = Field(
        default=None, description="Ids from the person's belongings. The operation says which it takes by default."
    )


class HandOverSpec(StopSpec):
    to: Email = Field(description="The email address of the person who gets them.")
    end_tokens: Flag = Field(False, description="End the service accounts' present tokens at once, not within 7 days.")


@transaction.atomic
def hand_over(principal: Principal, person: Account, spec: HandOverSpec) -> list[Belonging]:
    """Running work goes on undisturbed, and queued work keeps its place."""
    chosen = _lock_and_choose(principal, person, spec.items, HANDED_OVER_BY_DEFAULT)
    heir = Account.objects.people().filter(is_active=True).resolve(spec.to, field="to", noun="active person")
    if heir == person:
        raise Invalid.at("to", "That is the person who is leaving. Name somebody else.")
    transfer = _Transfer(Succession(principal, person, heir), ends_tokens=spec.end_tokens)
    with checking_dependents_at_the_end(principal):  # a credential is handed over before the work that names it
        _apply_to_all(chosen, transfer.hand_over)
    return chosen


@transaction.atomic
def stop(principal: Principal, person: Account, spec: StopSpec) -> list[Belonging]:
    chosen = _lock_and_choose(principal, person, spec.items, STOPPED_BY_DEFAULT)
    # A credential can be deleted only after the work that names it has stopped. Roles go last of all.
    later = {BelongingKind.CREDENTIAL: 1, BelongingKind.ROLE: 2}
    chosen.sort(key=lambda belonging: later.get(belonging.kind, 0))
    _apply_to_all(chosen, partial(_stop_belonging, principal))
    return chosen


@transaction.atomic
def end_access(principal: Principal, person: Account) -> list[Belonging]:
    """Ends the person's sessions and every credential that rests on them. They keep their roles and their work."""
    principal.require_administrator("end somebody's access")
    locks.lock(locks.SITE)
    require_not_last_administrator(principal, person)
    ended = credentials_of(person)
    _apply_to_all(ended, partial(_stop_belonging, principal))
    people.end_credentials(person, Account.objects.resting_on(person))
    audit.record(principal, "person.end-access", person.name, Scope.objects.site())
    return ended


def _lock_and_choose(
    principal: Principal, person: Account, ids: Sequence[str] | None, default_kinds: Collection[BelongingKind]
) -> list[Belonging]:
    principal.require_administrator("hand over or stop what is somebody's")
    locks.lock(locks.SITE)
    belongings = belongings_of(principal, person)
    if ids is None:
        return [belonging for belonging in belongings if belonging.kind in default_kinds]
    wanted_ids = set(map(str.lower, ids))
    missing_ids = wanted_ids - {belonging.id.lower() for belonging in belongings}
    if missing_ids:
        detail = f"{quoted(min(missing_ids))} is not {person.name}'s, or not any more. Look at the list again."
        raise Invalid.at("items", detail)
    return [belonging for belonging in belongings if belonging.id.lower() in wanted_ids]


def _apply_to_all(belongings: list[Belonging], action: Callable[[Belonging], None]) -> None:
    """Goes on after a refusal, so that one error can list all that stands in the way."""
    errors = FieldErrors()
    for belonging in belongings:
        try:
            with transaction.atomic():
                action(belonging)
        except (Conflict, Forbidden, Invalid) as refusal:
            errors.add("items", f"{belonging.name} ({belonging.id}): {refusal.detail}")
    errors.raise_if_any()


def _stop_belonging(principal: Principal, belonging: Belonging) -> None:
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
            experiment_control.cancel_experiment(principal, row)
        case BelongingKind.WORKLOAD if not lock_workload(row).is_final:
            control.cancel(principal, row)
        case BelongingKind.HOME:
            control.delete(principal, row)
        case BelongingKind.QUOTA_REQUEST:
            cancel_quota_request(principal, row)
        case BelongingKind.TOKEN:
            tokens.revoke_token(principal, row)
        case BelongingKind.KUBECONFIG:
            viewers.revoke_kubeconfig(principal, row)
        case BelongingKind.SIGN_IN_LINK:
            tokens.revoke_sign_in_link(principal, row)
        case BelongingKind.SCIM_TOKEN:
            revoke_scim_token(principal, row.provider)


class _Transfer:
    """Passes every belonging to the service of the app that owns it."""

    def __init__(self, succession: Succession, *, ends_tokens: bool) -> None:
        self._succession = succession
        self._ends_tokens = ends_tokens
        self._handed_over_account_ids: set[int] = set()

    def hand_over(self, belonging: Belonging) -> None:
        succession = self._succession
        row = belonging.row
        match belonging.kind:
            case BelongingKind.ROLE:
                hand_over_role(succession, row)
            case BelongingKind.CREDENTIAL:
                workload_hand_over.hand_over_credential(succession, row)
            case BelongingKind.SERVICE_ACCOUNT:
                self._hand_over_service_accounts(row)
            case BelongingKind.WEBHOOK:
                webhooks.hand_over_webhook(succession.principal, row, succession.heir)
            case BelongingKind.EXPERIMENT:
                hand_over_experiment(succession, row)
            case BelongingKind.WORKLOAD | BelongingKind.HOME:
                workload_hand_over.hand_over_workload(succession, row)
            case BelongingKind.QUOTA_REQUEST:
                quota_hand_over.hand_over_quota_request(succession, row)
            case _:
                raise Conflict(f"A {belonging.noun} cannot be handed over. Stop it.")

    def _hand_over_service_accounts(self, root: Account) -> None:
        """The accounts that rest on this one go along, since whoever holds its token may have seen theirs."""
        for account in root, *Account.objects.resting_on(root).filter(is_active=True):
            if account.pk in self._handed_over_account_ids:
                continue
            self._handed_over_account_ids.add(account.pk)
            hand_over_service_account(self._succession, account, ends_tokens=self._ends_tokens)
            workload_hand_over.record_former_sponsor(account, self._succession.person)
            quota_hand_over.record_former_sponsor(account, self._succession.person)
