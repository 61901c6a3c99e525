"""The API of loans."""

from django.db.models import Q
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import column_order
from core.http.routes import ID_PATTERN
from quotas.api.periods import PERIOD_FILTERS, PeriodSerializer
from quotas.models import Loan
from quotas.services.loans import create_loan, end_loan
from quotas.specs.periods import LoanSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import scope_filters, search_filter
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Scope

_SIDE_HELP = "Null if the caller may not see it."


def _on_either_side(scope_ids: list[int], principal: Principal) -> Q:
    visible = Scope.objects.visible_to(principal).filter(pk__in=scope_ids)
    return Q(lender__in=visible) | Q(borrower__in=visible)


class LoanSerializer(PeriodSerializer):
    lender = serializers.SerializerMethodField(help_text=_SIDE_HELP)
    borrower = serializers.SerializerMethodField(help_text=_SIDE_HELP)
    gpus = serializers.IntegerField()

    def get_lender(self, loan: Loan) -> str | None:
        return loan.visible_name(loan.lender, principal_of(self.context["request"]))

    def get_borrower(self, loan: Loan) -> str | None:
        return loan.visible_name(loan.borrower, principal_of(self.context["request"]))


class LoanViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """Guaranteed GPUs that one sibling has from another, for a time."""

    queryset = Loan.objects.with_related()
    serializer_class = LoanSerializer
    lookup_value_regex = ID_PATTERN
    filter_sets = {
        "list": PERIOD_FILTERS.extended_with(
            {"gpus": column_order("gpus")}, q=search_filter("reason", "reason"), **scope_filters(_on_either_side)
        )
    }

    @extend_schema(summary="Lend GPUs", request=LoanSpec)
    def create(self, request: Request) -> Response:
        return self.row_response(create_loan(self.principal, LoanSpec.parse(request.data)), status=201)

    @extend_schema(summary="End a loan", request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, pk: str) -> Response:
        """Gives the GPUs back now, or cancels a loan that has not begun."""
        return self.row_response(end_loan(self.principal, self.get_object()))
