"""What the work queue shows of each request. A page of cards takes the same queries as one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.utils import timezone

from experiments.models import Experiment
from portal.approvals.work_queue import QueueItem
from quotas.models import QuotaRequest
from quotas.selectors.approvers import deciders_by_request
from tenants.auth.principal import Principal
from tenants.models import Installation, Scope
from tenants.selectors.approvers import Deciders
from turnwell.quantities import format_count, rounded_gpus
from workloads.approvals.subjects import Subject, subject_of
from workloads.models import Workload
from workloads.selectors.approval_costs import describe_approval_costs, describe_hours
from workloads.selectors.approval_effects import describe_approval_effects
from workloads.selectors.reviews import Review, reviews_of
from workloads.selectors.usage import BranchUsage, PoolUsage, usage_for


class WorkloadCard(NamedTuple):
    row: Workload
    subject: Subject
    experiment: Experiment | None  # if the request is for all of it
    review: Review
    obstacle: str  # why the reader cannot approve it
    effects: list[str]

    @property
    def id(self) -> str:
        return self.row.key

    @property
    def reference(self) -> str:
        return f"{self.id}:{self.row.revision}"

    @property
    def name(self) -> str:
        return (self.experiment or self.row).name

    @property
    def url(self) -> str:
        return (self.experiment or self.row).url

    @property
    def scope(self) -> Scope:
        return self.row.project


class QuotaCard(NamedTuple):
    row: QuotaRequest
    subject: Subject
    deciders: Deciders
    obstacle: str  # why it cannot be approved now
    warning: str
    effects: list[str]

    @property
    def id(self) -> str:
        return str(self.row.pk)

    @property
    def reference(self) -> str:
        return self.id

    @property
    def name(self) -> str:
        return self.row.label

    @property
    def url(self) -> str:
        return self.row.url

    @property
    def scope(self) -> Scope:
        return self.row.scope


def build_cards(principal: Principal, items: Sequence[QueueItem]) -> list[WorkloadCard | QuotaCard]:
    """In the order given, without the requests that have been decided since they were listed."""
    usages = usage_for(principal) if items else []
    workload_cards = _workload_cards(principal, [item.pk for item in items if not item.is_for_quota], usages)
    quota_cards = _quota_cards([item.pk for item in items if item.is_for_quota], usages)
    cards = (quota_cards.get(item.pk) if item.is_for_quota else workload_cards.get(item.pk) for item in items)
    return [card for card in cards if card]


def _workload_cards(principal: Principal, ids: Sequence[int], usages: Sequence[PoolUsage]) -> dict[int, WorkloadCard]:
    rows = Workload.objects.undecided().filter(pk__in=ids)
    workloads = list(rows.select_related("project", "requester", "pool", "code", "resume_from", "changed_by"))
    reviews = reviews_of(workloads)
    experiment_keys = [workload.experiment_key for workload in workloads if subject_of(workload) is Subject.EXPERIMENT]
    experiments = Experiment.objects.defer("search", "template").in_bulk(experiment_keys, field_name="key")
    all_effects = describe_approval_effects(principal, workloads, usages)
    cards = {}
    for workload, effects, cost in zip(workloads, all_effects, describe_approval_costs(workloads), strict=True):
        review = reviews[workload.key]
        subject = subject_of(workload)
        cards[workload.pk] = WorkloadCard(
            workload,
            subject,
            experiment=experiments.get(workload.experiment_key) if subject is Subject.EXPERIMENT else None,
            review=review,
            obstacle=review.obstacle_for(principal),
            effects=[*effects, cost] if cost else effects,
        )
    return cards


def _quota_cards(ids: Sequence[int], usages: Sequence[PoolUsage]) -> dict[int, QuotaCard]:
    requests = list(QuotaRequest.objects.filter(pk__in=ids, state=QuotaRequest.State.PENDING).with_related())
    if not requests:
        return {}
    deciders = deciders_by_request(requests)
    currency = Installation.objects.get().currency
    usages_by_pool = {usage.pool.pk: usage for usage in usages}
    cards = {}
    for request in requests:
        usage = usages_by_pool.get(request.pool_id)
        left = _left_above(request, usage)
        effects = list(_quota_effects(request, usage, left, currency)) if usage else []
        cards[request.pk] = QuotaCard(
            request, Subject.QUOTA, deciders[request.pk], _obstacle(request, left), _warning(request, left), effects
        )
    return cards


def _branch_of(scope_id: int | None, usage: PoolUsage | None) -> BranchUsage | None:
    return next((branch for branch in usage.branches if branch.scope.pk == scope_id), None) if usage else None


def _is_given_by_the_site(request: QuotaRequest) -> bool:
    return request.scope.parent is not None and request.scope.parent.kind == Scope.Kind.SITE


def _left_above(request: QuotaRequest, usage: PoolUsage | None) -> int | None:
    """What the level above has left to give, or None if it has no quota in the pool."""
    giver = usage if _is_given_by_the_site(request) else _branch_of(request.scope.parent_id, usage)
    left = giver.left_to_give if giver else None
    return None if left is None else int(left)  # a guarantee is whole GPUs


def _giver_name(request: QuotaRequest) -> str:
    assert request.scope.parent
    return f"Pool {request.pool.name}" if _is_given_by_the_site(request) else f"Department {request.scope.parent.name}"


def _obstacle(request: QuotaRequest, left: int | None) -> str:
    if request.pool.archived:
        return f"Pool {request.pool.name} is archived, so this cannot be approved."
    if _is_given_by_the_site(request):
        return ""
    if left is None:
        return f"{_giver_name(request)} has no quota in {request.pool.name}. It needs one before this can be approved."
    if left < request.more:
        missing = request.more - left
        return f"{_giver_name(request)} has {left} left to give. It needs {missing} more before this can be approved."
    return ""


def _warning(request: QuotaRequest, left: int | None) -> str:
    """Unlike a department, a pool may promise more than it has."""
    if not _is_given_by_the_site(request) or left is None or left >= request.more:
        return ""
    shrinking = "With this it could not keep all its guarantees, so they would shrink."
    return f"{_giver_name(request)} has {left} left to give. {shrinking}"


def _quota_effects(request: QuotaRequest, usage: PoolUsage, left: int | None, currency: str) -> Iterator[str]:
    name = request.scope.name
    branch = _branch_of(request.scope.pk, usage)
    if branch:
        guaranteed = branch.guaranteed + branch.temporary
        limit = "" if branch.limit is None else f", and its limit from {branch.limit} to {branch.limit + request.more}"
        yield f"The guarantee of {name} would go from {guaranteed} to {guaranteed + request.more}{limit}."
        queued = rounded_gpus(branch.queued + branch.held)
        yield f"It uses {format_count(branch.used, usage.unit)} now, and has {queued} queued."
    else:
        yield f"{name} has no quota in {usage.pool.name} yet, and would be guaranteed {request.more}."
    if left is not None and left >= request.more:
        yield f"{_giver_name(request)} has {left} left to give, and would have {left - request.more}."
    hours = max(0, (request.until - timezone.now()).total_seconds()) / 3600 if request.until else 24
    amount = describe_hours(request.more * hours, usage.unit, usage.pool.price, currency)
    yield f"If it is all used, it takes {amount} {'by its end' if request.until else 'a day'}."
