"""The present use of quotas and budgets."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from core.http.serializers import GpusField, unpaged_response, unpaged_schema
from quotas.models import Pool
from tenants.api.filters import SummaryQuery
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.schema import Flag
from workloads.accounting.budgets import budgets_of
from workloads.accounting.personal_budgets import everybodys_budgets, own_budgets, with_names
from workloads.api.serializers import BudgetSerializer
from workloads.selectors.usage import BranchUsage, usage_for, with_waiters
from workloads.selectors.waiters import Waiter

MAX_WAITERS = 10  # in each pool
_HELD_HELP = "Queued work that a budget, a person's limit or the like holds back. It is no part of `queued`."


class BranchUsageSerializer(serializers.Serializer[BranchUsage]):
    name = serializers.CharField(source="scope.name")
    title = serializers.CharField(source="scope.title")
    kind = serializers.CharField(source="scope.kind")
    depth = serializers.IntegerField(source="scope.depth")
    guaranteed = serializers.IntegerField()
    in_effect = GpusField(help_text="With loans, and shrunk while the pool is too small for all.")
    on_loan = serializers.IntegerField(help_text="What loans between siblings add to the guarantee, or take from it.")
    temporary = serializers.IntegerField(help_text="What temporary quota adds to the guarantee.")
    limit = serializers.IntegerField(allow_null=True)
    share = GpusField()
    used = GpusField()
    borrowed = GpusField()
    borrowed_of_late = serializers.FloatField(help_text="An average, in a pool with a borrowing_half_life.")
    unmanaged = GpusField(help_text="The part of `used` that is pods which others have started.")
    spare = GpusField(help_text="The part of `used` that is left on shared GPUs, each of which counts as a whole one.")
    over = GpusField(help_text="What it holds that could not have started under today's quota.")
    queued = GpusField()
    held = GpusField(help_text=_HELD_HELP)
    left_to_give = serializers.IntegerField(
        allow_null=True,
        help_text="Of a department's guarantee, what nothing inside it is guaranteed. Null for a project, and for "
        "a department of which the caller sees only a part.",
    )
    lent = GpusField(help_text="Of its guarantee, what others use meanwhile.")
    measured = GpusField(help_text="The GPUs in use whose activity is known.")
    busy = serializers.FloatField(help_text="How many of those are at work, on average.")
    guaranteed_starts = serializers.IntegerField(
        source="waits.count", help_text="The attempts of the last 7 days that had fitted the guarantee."
    )
    mean_guaranteed_wait = serializers.FloatField(
        source="waits.mean", allow_null=True, help_text="How many seconds those waited within the guarantee."
    )
    longest_guaranteed_wait = serializers.FloatField(source="waits.longest", allow_null=True)
    current_guaranteed_wait = serializers.FloatField(
        source="waits.current", allow_null=True, help_text="The longest such wait that is going on."
    )

    @cached_property
    def getters(self) -> list[tuple[str, Callable[[BranchUsage], object]]]:
        return [(name, attrgetter(str(field.source))) for name, field in self.fields.items()]

    def to_representation(self, branch: BranchUsage) -> dict[str, Any]:
        """Reads the attributes directly. With thousands of branches, DRF's own way takes most of the response time."""
        return {name: getter(branch) for name, getter in self.getters}


class WaiterSerializer(serializers.Serializer[Waiter]):
    id = serializers.CharField(source="workload.key")
    name = serializers.CharField(source="workload.name")
    project = serializers.CharField(source="workload.project.name")
    requester = serializers.CharField(source="workload.requester.name")
    gpus = GpusField(source="workload.total_gpus", help_text="Over all its workers.")
    queued_at = serializers.DateTimeField()
    reason = serializers.CharField(source="workload.reason")


class PoolUsageSerializer(serializers.Serializer[Any]):
    pool = serializers.CharField(source="pool.name")
    title = serializers.CharField(source="pool.title")
    trouble = serializers.CharField(source="pool.cluster.unavailable_reason")
    at = serializers.DateTimeField(help_text="When the figures were worked out.")
    unit = serializers.CharField()
    nodes = serializers.IntegerField()
    capacity = GpusField()
    used = GpusField()
    free = GpusField()
    unhealthy = GpusField(help_text="The GPUs that its usable nodes have, but do not offer for now.")
    queued = GpusField()
    held = GpusField(help_text=_HELD_HELP)
    left_to_give = GpusField(
        allow_null=True, help_text="What no department is guaranteed. Null unless the caller sees the whole site."
    )
    waiting = serializers.IntegerField(
        source="waiters.count", help_text="How many of the workloads that the caller may see are queued here."
    )
    longest_waiting = WaiterSerializer(
        source="waiters.longest", many=True, help_text=f"Up to {MAX_WAITERS} of those, the longest wait first."
    )
    measured = GpusField()
    busy = serializers.FloatField()
    branches = BranchUsageSerializer(many=True)


class UsageView(BaseAPIView):
    """For each pool, the tree of quotas with what is used and queued now, and who has waited longest."""

    @extend_schema(
        summary="Get the tree of quotas with its use",
        responses=unpaged_schema(PoolUsageSerializer),
        parameters=[spec_parameters(SummaryQuery)],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        query = SummaryQuery.of(request.GET)
        pools = Pool.objects.visible_to(principal).in_use().select_related("cluster").order_by("pk")
        usages = usage_for(principal, pools.called(query.pool) if query.pool else pools, with_waits=True)
        project_ids = None
        if query.project or query.department or query.q:
            matches = _scope_matcher(query, principal)
            usages = [
                replace(usage, branches=[branch for branch in usage.branches if matches(branch.scope)])
                for usage in usages
            ]
            project_ids = {branch.scope.pk for usage in usages for branch in usage.branches}
        usages = with_waiters(principal, usages, limit=MAX_WAITERS, project_ids=project_ids)
        return unpaged_response(PoolUsageSerializer, usages)


class BudgetQuery(SummaryQuery):
    each_person: Flag = Field(
        default=False,
        description="List instead the own budget of each person who has spent any of it, where the caller is an "
        "administrator.",
    )


class BudgetListView(BaseAPIView):
    """What is spent of each total budget in its present period, and of each of the caller's own."""

    @extend_schema(
        summary="List budgets",
        responses=unpaged_schema(BudgetSerializer),
        parameters=[spec_parameters(BudgetQuery), OpenApiParameter("pool", exclude=True)],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        query = BudgetQuery.of(request.GET, but="pool")
        visible = Scope.objects.visible_to(principal).with_budget().filter(archived=False).order_by("path")
        scopes = list(filter(_scope_matcher(query, principal), visible))
        if query.each_person:
            return unpaged_response(BudgetSerializer, with_names(everybodys_budgets(principal, scopes)))
        return unpaged_response(BudgetSerializer, [*budgets_of(scopes), *own_budgets(principal, scopes)])


def _scope_matcher(query: SummaryQuery, principal: Principal) -> Callable[[Scope], bool]:
    is_inside = query.scope_matcher(principal)
    return lambda scope: is_inside(scope) and query.matches_text(scope.name, scope.title)
