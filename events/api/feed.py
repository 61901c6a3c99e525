"""The endpoint that scripts poll for events."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from core.api import BaseAPIView
from core.http.serializers import GpusField
from events.models import Event
from events.recording.writing import state_phrase
from events.services.feed import read_feed
from events.specs import event_types
from events.specs.feed import FeedQuery
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal

_FILTER_DESCRIPTIONS = {
    "cursor": "From an earlier response, or `now`. Without it, the feed starts at the oldest event that is kept.",
    "type": f"Types, or the families {', '.join(event_types.FAMILIES)}, with commas between.",
    "project": "A project's name.",
    "department": "A department's name, for all that is inside it.",
    "workload": "A workload's id.",
    "experiment": "An experiment's id, for the experiment and its trials.",
}
_PARAMETERS = [
    *(OpenApiParameter(name, str, description=text) for name, text in _FILTER_DESCRIPTIONS.items()),
    OpenApiParameter("limit", {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}),
]


def _optional_text(help_text: str = "") -> serializers.CharField:
    return serializers.CharField(required=False, help_text=help_text or None)


class FeedDataSerializer(serializers.Serializer[Any]):
    detail = serializers.CharField(help_text="A sentence for people.")
    url = serializers.CharField(help_text="The page that shows the event's subject.")
    name = serializers.CharField()
    id = _optional_text()
    state = _optional_text()
    previous_state = _optional_text()
    reason = _optional_text()
    requester = _optional_text()
    actor = _optional_text("Who caused the event. Absent if Turnwell did.")
    kind = _optional_text()
    experiment = _optional_text()
    subject = _optional_text("Of an approval: workload, change, experiment or quota_request.")
    decision = _optional_text("approved, rejected, revoked, expired or withdrawn.")
    deadline = serializers.DateTimeField(required=False)
    pool = _optional_text()
    side = _optional_text("Of a loan: lender or borrower.")
    gpus = GpusField(required=False)
    guaranteed = serializers.IntegerField(required=False)
    limit = serializers.IntegerField(required=False, allow_null=True)
    weight = serializers.FloatField(required=False)
    rank = serializers.IntegerField(required=False)
    period = _optional_text()
    gpu_hours = serializers.IntegerField(required=False)
    spent = serializers.FloatField(required=False)


class FeedEventSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    type = serializers.CharField(help_text=f"One of {', '.join(event_types.TYPES)}. More may be added.")
    timestamp = serializers.DateTimeField()
    project = serializers.CharField(allow_null=True)
    department = serializers.CharField(allow_null=True)
    data = FeedDataSerializer()  # type: ignore[assignment]

    def to_representation(self, instance: dict[str, Any]) -> dict[str, Any]:
        return instance  # the payload, just as a webhook gets it


class FeedPageSerializer(serializers.Serializer[Any]):
    results = FeedEventSerializer(many=True)
    next = serializers.CharField(allow_null=True)
    cursor = serializers.CharField(help_text="For the next poll.")


class FeedView(BaseAPIView):
    """Returns the events that the caller may see, the oldest first."""

    @extend_schema(summary="Read the feed of events", parameters=_PARAMETERS, responses=FeedPageSerializer)
    def get(self, request: Request) -> Response:
        query = FeedQuery.parse({key: value for key, value in request.GET.items() if value})
        principal = principal_of(request)
        page = read_feed(principal, query)
        next_url = None
        if page.has_more:
            next_url = replace_query_param(request.build_absolute_uri(), "cursor", page.cursor)
        results = [_payload_for(principal, event) for event in page.events]
        return Response({"results": results, "next": next_url, "cursor": page.cursor})


def _payload_for(principal: Principal, event: Event) -> dict[str, Any]:
    """Leaves out the text that may quote a log, unless the caller may read the logs of the event's scope."""
    if not event_types.may_quote_logs(event.type) or principal.can_read_contents(event.scope):
        return event.payload
    detail = f"Experiment {event.data['name']} {state_phrase(event.data['state'])}."
    return event.payload | {"data": event.payload["data"] | {"reason": "", "detail": detail}}
