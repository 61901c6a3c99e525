from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from events.models import Event
from events.recording.writing import in_words
from events.services import feed
from events.specs import event_types
from events.specs.subscriptions import FeedQuery
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal

_FILTERS = {
    "cursor": "From an earlier reply, or `now`. Without it, the feed starts at the oldest event that is kept.",
    "type": f"Types, or the families {', '.join(event_types.FAMILIES)}, with commas between.",
    "project": "A project's name.",
    "department": "A department's name, for all that is inside it.",
    "workload": "A workload's id.",
    "experiment": "An experiment's id, for it and its trials.",
}
_PARAMETERS = [
    *(OpenApiParameter(name, str, description=text) for name, text in _FILTERS.items()),
    OpenApiParameter("limit", {"type": "integer", "minimum": 1, "maximum": 1000, "default": 100}),
]


def _text(help_text: str = "") -> serializers.CharField:
    return serializers.CharField(required=False, help_text=help_text or None)


class FeedDataSerializer(serializers.Serializer[Any]):
    detail = serializers.CharField(help_text="A sentence for people.")
    url = serializers.CharField(help_text="The page that shows it.")
    name = serializers.CharField()
    id = _text()
    state = _text()
    previous_state = _text()
    reason = _text()
    requester = _text()
    actor = _text("Who brought it about, unless Turnwell did.")
    kind = _text()
    experiment = _text()
    subject = _text("Of an approval: workload, change, experiment or quota_request.")
    decision = _text("approved, rejected, revoked, expired or withdrawn.")
    deadline = serializers.DateTimeField(required=False)
    pool = _text()
    side = _text("Of a loan: lender or borrower.")
    gpus = serializers.IntegerField(required=False)
    guaranteed = serializers.IntegerField(required=False)
    limit = serializers.IntegerField(required=False, allow_null=True)
    weight = serializers.FloatField(required=False)
    rank = serializers.IntegerField(required=False)
    period = _text()
    gpu_hours = serializers.IntegerField(required=False)
    spent = serializers.FloatField(required=False)


class FeedEventSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    type = serializers.CharField(help_text=f"One of {', '.join(event_types.TYPES)}. More may be added.")
    timestamp = serializers.DateTimeField()
    project = serializers.CharField(allow_null=True)
    department = serializers.CharField(allow_null=True)
    data = FeedDataSerializer()  # type: ignore[assignment]

    def to_representation(self, instance: Any) -> Any:
        return instance  # the payload, just as a webhook gets it


class FeedPageSerializer(serializers.Serializer[Any]):
    results = FeedEventSerializer(many=True)
    next = serializers.CharField(allow_null=True)
    cursor = serializers.CharField(help_text="For the next poll.")


class Events(APIView):
    """What has happened, the oldest first."""

    @extend_schema(summary="Read the feed of events", parameters=_PARAMETERS, responses=FeedPageSerializer)
    def get(self, request: Request) -> Response:
        query = FeedQuery.parse({key: value for key, value in request.GET.items() if value})
        principal = principal_of(request)
        page = feed.read(principal, query)
        more = replace_query_param(request.build_absolute_uri(), "cursor", page.cursor) if page.has_more else None
        results = [_payload_for(principal, event) for event in page.events]
        return Response({"results": results, "next": more, "cursor": page.cursor})


def _payload_for(principal: Principal, event: Event) -> dict[str, Any]:
    if not event_types.may_quote_a_log(event.type) or principal.can_read_contents(event.scope):
        return event.payload
    detail = f"Experiment {event.data['name']} {in_words(event.data['state'])}."
    return event.payload | {"data": event.payload["data"] | {"reason": "", "detail": detail}}
