"""What every route under /api/v1/ does: strict query parameters, dry runs, idempotency keys, ETags and versions.

`core.api.BaseAPIView` runs each handler through `apply_conventions`.
"""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.api import idempotency
from portal.api.query_parameters import check_query
from portal.live.versions import PendingVersion, watched_route
from portal.preview import api as preview
from tenants.api import etags
from tenants.auth.callers import principal_of


def apply_conventions(
    view: APIView, handler: Callable[..., HttpResponse], request: Request, /, *args: Any, **kwargs: Any
) -> HttpResponse:
    def add_etag(response: HttpResponse) -> HttpResponse:
        etag = etags.etag_of(view, response)
        if etag:
            response["ETag"] = etag
        return response

    def run_handler() -> HttpResponse:
        return add_etag(handler(request, *args, **kwargs))

    def run_and_render() -> HttpResponse:
        response: Any = run_handler()
        response = view.finalize_response(request, response, *args, **kwargs)
        return response.render() if isinstance(response, Response) else response

    check_query(request)
    risk = preview.risk_to_preview(request)
    if risk:
        return preview.dry_run(request, risk, run_handler)
    has_key = request.method == "POST" and request.headers.get(idempotency.KEY_HEADER)
    if has_key and idempotency.accepts_key(view, request.path):
        response = idempotency.run_idempotently(view, handler, request, run_and_render)
        return response if "ETag" in response else add_etag(response)  # a repeated submission has none yet
    if request.method in etags.CONDITIONAL_METHODS and "If-Match" in request.headers:
        return etags.run_if_matching(view, request, run_handler)
    route = watched_route(request)
    version = PendingVersion(request, route) if route else None
    response = run_handler()
    if version:
        version.add_to(response, principal_of(request))
    return response
