"""The API of what-ifs."""

from functools import cached_property

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.routes import ID_PATTERN
from core.http.serializers import string_list_field
from portal.models import WhatIf
from portal.simulator.conclusion import Verdict
from portal.simulator.figures import WaitSummary
from portal.whatif.answers import VisibleAnswer, visible_answer
from portal.whatif.changes import Changes
from portal.whatif.follow_up import apply_what_if, request_what_if
from portal.whatif.remainder import Remainder
from portal.whatif.services import cancel_what_if, create_what_if, delete_what_if
from portal.whatif.specs import WhatIfApplySpec, WhatIfRequestSpec, WhatIfSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, account_filter, choice_filter, scope_filters
from tenants.auth.callers import principal_of
from tenants.models import Scope


class ReplayFiguresSerializer(serializers.Serializer[WaitSummary]):
    jobs = serializers.IntegerField(help_text="How many could run.")
    mean_wait_s = serializers.IntegerField()
    p95_wait_s = serializers.IntegerField()
    max_wait_s = serializers.IntegerField()
    large_mean_wait_s = serializers.IntegerField(help_text="Of the jobs of 16 GPUs or more.")
    preemptions = serializers.IntegerField()
    timed_out = serializers.IntegerField()
    gpu_hours = serializers.FloatField()
    lost_work_percent = serializers.FloatField()


class ProjectOutcomeSerializer(serializers.Serializer[object]):
    name = serializers.CharField()
    verdict = serializers.CharField(help_text=f"One of {', '.join(Verdict)}.")
    before = ReplayFiguresSerializer()
    after = ReplayFiguresSerializer()


class WhatIfAnswerSerializer(serializers.Serializer[VisibleAnswer]):
    before = ReplayFiguresSerializer(help_text="The totals of the branch, on the site as it was when this was asked.")
    after = ReplayFiguresSerializer(help_text="The same, with the change.")
    waits = serializers.CharField(help_text="How the branch's waits would have changed, in words.")
    site_conclusion = serializers.CharField(help_text="For a department's what-if, if the caller sees the whole site.")
    explanation = serializers.CharField(help_text="Why a project can lose although nodes were added, if one does.")
    projects = ProjectOutcomeSerializer(many=True, help_text="Those that the caller may see, the most affected first.")
    notes = string_list_field()


class WhatIfSummarySerializer(serializers.Serializer[WhatIf]):
    id = serializers.CharField()
    state = serializers.CharField(help_text=f"One of {', '.join(WhatIf.State.values)}.")
    progress = serializers.IntegerField(help_text="In percent.")
    department = serializers.SerializerMethodField(help_text="The branch that it is about. Null for the whole site.")
    changes = serializers.SerializerMethodField(help_text="In words.")
    since = serializers.DateTimeField()
    until = serializers.DateTimeField()
    conclusion = serializers.CharField(help_text="One sentence about the branch, once the replay has succeeded.")
    error = serializers.CharField(help_text="Why the replay failed.")
    requester = serializers.CharField(source="requester.name")
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    applied_by = serializers.CharField(source="applied_by.name", allow_null=True)
    applied_at = serializers.DateTimeField(allow_null=True)
    requested_at = serializers.DateTimeField(allow_null=True)

    def get_department(self, what_if: WhatIf) -> str | None:
        return what_if.scope.name_if(Scope.Kind.DEPARTMENT)

    def get_changes(self, what_if: WhatIf) -> list[str]:
        return Changes.of(what_if).descriptions


class WhatIfSerializer(WhatIfSummarySerializer):
    answer = serializers.SerializerMethodField(help_text="Null unless the replay has succeeded.")
    may_apply = serializers.SerializerMethodField(help_text="Whether the caller can make the change, or a part of it.")
    may_request = serializers.SerializerMethodField(
        help_text="Whether the caller can ask for a part that is above them."
    )
    changed_since = serializers.SerializerMethodField(help_text="The quotas and nodes that others have changed since.")
    advice = serializers.SerializerMethodField(help_text="What Turnwell cannot do of the change.")
    quota_requests = serializers.SerializerMethodField(help_text="The ids of the requests that were made for it.")

    @cached_property
    def remainder(self) -> Remainder | None:
        what_if = self.instance
        assert isinstance(what_if, WhatIf)
        has_answer = what_if.state == WhatIf.State.SUCCEEDED
        return Remainder(principal_of(self.context["request"]), what_if) if has_answer else None

    @extend_schema_field(WhatIfAnswerSerializer(allow_null=True))
    def get_answer(self, what_if: WhatIf) -> VisibleAnswer | None:
        return visible_answer(principal_of(self.context["request"]), what_if) if self.remainder else None

    def get_may_apply(self, what_if: WhatIf) -> bool:
        return bool(self.remainder and self.remainder.may_apply)

    def get_may_request(self, what_if: WhatIf) -> bool:
        return bool(self.remainder and self.remainder.may_request)

    def get_changed_since(self, what_if: WhatIf) -> list[str]:
        return self.remainder.changed_since if self.remainder else []

    def get_advice(self, what_if: WhatIf) -> list[str]:
        return self.remainder.advice if self.remainder else []

    def get_quota_requests(self, what_if: WhatIf) -> list[str]:
        return [str(request.pk) for request in self.remainder.requests] if self.remainder else []


class WhatIfViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = WhatIf.objects.with_related()
    lookup_value_regex = ID_PATTERN
    filter_sets = {
        "list": FilterSet(
            {
                "state": choice_filter(WhatIf.State.values, "state"),
                "requester": account_filter("Only those that this account has asked.", "requester"),
                "department": scope_filters("scope")["department"],
            }
        )
    }

    def get_serializer_class(self) -> type[WhatIfSummarySerializer]:
        return WhatIfSummarySerializer if self.action == "list" else WhatIfSerializer

    @extend_schema(summary="Replay a period with other quotas or nodes", request=WhatIfSpec)
    def create(self, request: Request) -> Response:
        """The replay runs in the background. Get the what-if until its state is neither `queued` nor `running`."""
        return self.row_response(create_what_if(self.principal, WhatIfSpec.parse(request.data)), status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        delete_what_if(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Cancel a what-if's replay", request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        return self.row_response(cancel_what_if(self.principal, self.get_object()))

    @extend_schema(summary="Make a what-if's change", request=WhatIfApplySpec)
    @action(detail=True, methods=["post"])
    def apply(self, request: Request, pk: str) -> Response:
        spec = WhatIfApplySpec.parse(request.data)
        return self.row_response(apply_what_if(self.principal, self.get_object(), spec))

    @extend_schema(summary="Ask for a what-if's change", request=WhatIfRequestSpec)
    @action(detail=True, methods=["post"], url_path="request")
    def ask(self, request: Request, pk: str) -> Response:
        spec = WhatIfRequestSpec.parse(request.data)
        return self.row_response(request_what_if(self.principal, self.get_object(), spec))
