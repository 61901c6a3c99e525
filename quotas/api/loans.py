from typing import Any

from django.db.models import Q
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import column_order
from quotas.models import Loan
from quotas.models.periods import TimedChange
from quotas.services.loans import create_loan, end_loan
from quotas.specs.periods import LoanSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import POOL_FILTER, FilterSet, choice_filter, scope_filters, search_filter
from tenants.api.members import ID_PATTERN
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Scope

_UNSEEN = "Null if the caller may not see it."


def _in_state(state: str) -> Q:
    if state == TimedChange.State.CANCELLED:
        return Q(is_cancelled=True)
    is_over, has_begun = Q(ends_at__lte=(now := timezone.now())), Q(starts_at__lte=now)
    conditions = {TimedChange.State.ENDED: is_over, TimedChange.State.ACTIVE: has_begun & ~is_over}
    return Q(is_cancelled=False) & conditions.get(TimedChange.State(state), ~has_begun & ~is_over)


def _on_either_side(scopes: list[int], principal: Principal) -> Q:
    seen = Scope.objects.visible_to(principal).filter(pk__in=scopes)
    return Q(lender__in=seen) | Q(borrower__in=seen)


PERIOD_FILTERS = FilterSet(
    {"state": choice_filter(TimedChange.State.values, _in_state), "pool": POOL_FILTER},
    {"starts_at": column_order("starts_at"), "ends_at": column_order("ends_at", is_nullable=True)},
)


class PeriodSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    state = serializers.CharField(help_text="scheduled, active, ended or cancelled.")
    pool = serializers.CharField(source="pool.name")
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField(allow_null=True)
    reason = serializers.CharField()
    created_at = serializers.DateTimeField()

    editable = "id", "starts_at", "ends_at"


class LoanSerializer(PeriodSerializer):
    lender = serializers.SerializerMethodField(help_text=_UNSEEN)
    borrower = serializers.SerializerMethodField(help_text=_UNSEEN)
    gpus = serializers.IntegerField()

    def get_lender(self, loan: Loan) -> str | None:
        return loan.sides_for(principal_of(self.context["request"]))[0]

    def get_borrower(self, loan: Loan) -> str | None:
        return loan.sides_for(principal_of(self.context["request"]))[1]


class Loans(mixins.RetrieveModelMixin, ListViewSet):
    """Guaranteed GPUs that one sibling has from another, for a time."""

    queryset = Loan.objects.with_related()
    serializer_class = LoanSerializer
    lookup_value_regex = ID_PATTERN
    selections = {
        "list": PERIOD_FILTERS.plus(
            {"gpus": column_order("gpus")}, q=search_filter("reason", "reason"), **scope_filters(_on_either_side)
        )
    }

    @extend_schema(summary="Lend GPUs", request=LoanSpec)
    def create(self, request: Request) -> Response:
        return self.show(create_loan(self.principal, LoanSpec.parse(request.data)), 201)

    @extend_schema(summary="End a loan", request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, pk: str) -> Response:
        """Gives them back now, or cancels a loan that has not begun."""
        return self.show(end_loan(self.principal, self.get_object()))


PERIODS = PERIOD_FILTERS  # MOVED
