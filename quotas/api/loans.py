from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from quotas.entries import LoanEntry
from quotas.models import Loan
from quotas.services.loans import end_loan, lend
from tenants.api.base import Listing
from tenants.api.members import ID_PATTERN
from tenants.callers import principal_of

_UNSEEN = "Null if the caller may not see it."


class PeriodSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    state = serializers.CharField(help_text="scheduled, active, ended or cancelled.")
    pool = serializers.CharField(source="pool.name")
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField(allow_null=True)
    reason = serializers.CharField()
    created_at = serializers.DateTimeField()


class LoanSerializer(PeriodSerializer):
    lender = serializers.SerializerMethodField(help_text=_UNSEEN)
    borrower = serializers.SerializerMethodField(help_text=_UNSEEN)
    gpus = serializers.IntegerField()

    def get_lender(self, loan: Loan) -> str | None:
        return loan.sides_for(principal_of(self.context["request"]))[0]

    def get_borrower(self, loan: Loan) -> str | None:
        return loan.sides_for(principal_of(self.context["request"]))[1]


class Loans(mixins.RetrieveModelMixin, Listing):
    """Guaranteed GPUs that one sibling has from another, for a time."""

    queryset = Loan.objects.in_full()
    serializer_class = LoanSerializer
    lookup_value_regex = ID_PATTERN

    @extend_schema(request=LoanEntry)
    def create(self, request: Request) -> Response:
        return self.show(lend(self.principal, LoanEntry.parse(request.data)), 201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, pk: str) -> Response:
        """Gives them back now, or cancels a loan that has not begun."""
        return self.show(end_loan(self.principal, self.get_object()))
