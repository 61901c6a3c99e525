"""`changes/`, for pages and for the API: it answers once one of the caller's versions is out of date."""

from typing import Annotated, Any

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_GET
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from portal.live.asgi import WAITS_KEY
from portal.live.hub import Wait
from portal.live.topics import ACCESS, read_digests
from portal.live.versions import parse_version
from tenants.auth.callers import principal_of
from turnwell.schema import Spec, single_line, whole_number, word_list
from turnwell.watch_protocol import MAX_WAIT_SECONDS

MAX_VERSIONS = 20


class ChangesQuery(Spec):
    version: Annotated[list[Annotated[str, single_line(2000)]], word_list, Field(max_length=MAX_VERSIONS)] = Field(
        default=[], description=f"Up to {MAX_VERSIONS} values of the header Turnwell-Version, with commas between."
    )
    timeout: Annotated[int, whole_number(0, MAX_WAIT_SECONDS)] = Field(
        default=MAX_WAIT_SECONDS, description="How many seconds to wait at most."
    )


class OutdatedVersionsSerializer(serializers.Serializer[Any]):
    changed = serializers.ListField(
        child=serializers.CharField(),
        help_text="The versions whose resources are to be read again. If there are none, ask again.",
    )


class ChangesView(BaseAPIView):
    """Send `Turnwell-Watch: true` with a GET of a workload, its log, an experiment or the feed of events.

    The response then has a `Turnwell-Version`, for which this route waits. A version that has expired, or that was
    not given to the caller, counts as changed. With no version, the answer comes at once.
    """

    @extend_schema(
        summary="Wait for a change", parameters=[spec_parameters(ChangesQuery)], responses=OutdatedVersionsSerializer
    )
    def get(self, request: Request) -> Response:
        return Response({"changed": _changed_or_wait(request)})


@require_GET
def changes(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"changed": _changed_or_wait(request)}, headers={"Cache-Control": "private, no-store"})


def _changed_or_wait(request: HttpRequest) -> list[str]:
    """Leaves the waiting to `asgi.py`, which then replaces the response's body. Under WSGI, nothing waits."""
    query = ChangesQuery.parse(request.GET.dict())
    principal = principal_of(request)
    parsed = {text: parse_version(text, principal) for text in query.version}
    versions = [version for version in parsed.values() if version]
    if not versions or len(versions) < len(parsed):
        return [text for text, version in parsed.items() if not version]
    waits: list[Wait] | None = getattr(request, "scope", {}).get(WAITS_KEY)
    if waits is not None and query.timeout:
        waits.append(Wait(versions, access=read_digests([ACCESS])[ACCESS], timeout_seconds=query.timeout))
        return []
    digests = read_digests({topic for version in versions for topic in version.digests}, is_awaited=True)
    return [version.text for version in versions if version.is_outdated(digests)]
