"""Decides several requests at once. Each stands or falls by itself, so one that is refused holds up no other."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from django.utils.text import capfirst

from experiments.models import Experiment
from experiments.services.control import approve_experiment, reject_experiment
from portal.approvals.specs import Decisions, RequestReference
from quotas.models import QuotaRequest
from quotas.services.requests import approve_quota_request, reject_quota_request
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.specs.accounts import Decision
from turnwell.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, quoted
from workloads.approvals.subjects import Subject, subject_of
from workloads.models import Workload
from workloads.services import approvals
from workloads.specs.states import State

_Row = QuotaRequest | Experiment | Workload
# Under an idempotency key or a preview, all decisions share one transaction, and so must take their locks in order.
_LOCK_ORDER = [QuotaRequest, Experiment, Workload]


class Verdict(StrEnum):
    APPROVED = "approved"
    REJECTED = "rejected"


@dataclass(frozen=True)
class DecisionResult:
    id: str  # as it was given
    verdict: Verdict  # that was asked for
    subject: Subject | None  # None if there is no such request
    label: str  # names the request inside a sentence
    state: str | None  # of the workload, the experiment or the request for quota, afterwards
    refusal: Refusal | None = None

    @property
    def is_decided(self) -> bool:
        return self.refusal is None

    @property
    def status(self) -> int:
        return self.refusal.status if self.refusal else 200

    @property
    def detail(self) -> str:
        if self.refusal:
            cause = self.refusal.without_paths if isinstance(self.refusal, Invalid) else self.refusal.detail
            return f"{capfirst(self.label)} was not {self.verdict}. {cause}"
        if self.subject is Subject.CHANGE and self.verdict is Verdict.REJECTED:
            return f"{capfirst(self.label)} is rejected. The workload goes on as it was."
        return f"{capfirst(self.label)} is {self.verdict}."


def decide_requests(principal: Principal, decisions: Decisions, verdict: Verdict) -> list[DecisionResult]:
    """Returns a result for each distinct id, in the order given."""
    if not principal.can_somewhere(Permission.ORGANISE):
        principal.require_somewhere(Permission.APPROVE)
    references: dict[str, RequestReference] = {}
    for reference in decisions.requests:
        references.setdefault(reference.id, reference)
    rows = _find_rows(principal, references.values())
    results = {}
    for request_id, row in sorted(rows.items(), key=lambda item: (_LOCK_ORDER.index(type(item[1])), item[1].pk)):
        reference = references[request_id]
        decision = Decision(comment=reference.comment or decisions.comment, revision=reference.revision)
        results[request_id] = _decide(principal, request_id, row, decision, verdict)
    return [results.get(request_id) or _not_found(request_id, verdict) for request_id in references]


def _find_rows(principal: Principal, references: Collection[RequestReference]) -> dict[str, _Row]:
    """By the id that was given. A trial that carries its experiment's request stands for the experiment."""
    keys = [reference.id for reference in references if not reference.is_for_quota]
    workloads = Workload.objects.visible_to(principal).in_bulk(keys, field_name="key")
    experiment_keys = {key: key for key in keys if key not in workloads}
    for key, workload in workloads.items():
        if workload.experiment_key and workload.state == State.AWAITING_APPROVAL:
            experiment_keys[key] = workload.experiment_key
    experiments = Experiment.objects.visible_to(principal).in_bulk(set(experiment_keys.values()), field_name="key")
    numbers = {reference.id: int(reference.id) for reference in references if reference.is_for_quota}
    quota_requests = QuotaRequest.objects.visible_to(principal).with_related().in_bulk(set(numbers.values()))

    rows: dict[str, _Row] = dict(workloads)
    rows |= {given: experiments[key] for given, key in experiment_keys.items() if key in experiments}
    rows |= {given: quota_requests[number] for given, number in numbers.items() if number in quota_requests}
    return rows


def _decide(principal: Principal, request_id: str, row: _Row, decision: Decision, verdict: Verdict) -> DecisionResult:
    subject, label = _describe(row)
    approves = verdict is Verdict.APPROVED
    refusal = None
    try:
        if isinstance(row, QuotaRequest):
            (approve_quota_request if approves else reject_quota_request)(principal, row, decision)
        elif isinstance(row, Experiment):
            (approve_experiment if approves else reject_experiment)(principal, row, decision)
        else:
            (approvals.approve if approves else approvals.reject)(principal, row, decision)
    except (Conflict, Forbidden, Invalid) as error:
        refusal = error
    row.refresh_from_db(fields=["state"])
    return DecisionResult(request_id, verdict, subject, label, row.state, refusal)


def _describe(row: _Row) -> tuple[Subject, str]:
    if isinstance(row, QuotaRequest):
        return Subject.QUOTA, f"the request for {row.label}"
    if isinstance(row, Experiment):
        return Subject.EXPERIMENT, f"experiment {row.name}"
    if subject_of(row) is Subject.CHANGE:
        return Subject.CHANGE, f"the change to workload {row.name}"
    return Subject.WORKLOAD, f"workload {row.name}"


def _not_found(request_id: str, verdict: Verdict) -> DecisionResult:
    refusal = NotFound("No workload, experiment or request for quota has that id, or you may not see it.")
    return DecisionResult(request_id, verdict, None, f"request {quoted(request_id)}", None, refusal)
