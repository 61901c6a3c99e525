"""Gives every view of the API idempotency keys, ETags and conditional updates, whatever its own base class."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from django.urls import URLPattern
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.api import idempotency
from portal.api.query_parameters import check_query
from portal.preview import api as preview
from tenants.api import etags


def with_conventions(patterns: Iterable[Any]) -> list[URLPattern]:
    return [URLPattern(each.pattern, _extended(each.callback), each.default_args, each.name) for each in patterns]


def _extended(view: Any) -> Any:
    same = {"__doc__": view.cls.__doc__, "__module__": view.cls.__module__}
    extended: Any = type(view.cls.__name__, (_Conventions, view.cls), same)
    return extended.as_view(*([view.actions] if hasattr(view, "actions") else []), **view.initkwargs)


class _Conventions(APIView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """DRF looks for the method's handler after this, which has found out who is calling."""
        super().initial(request, *args, **kwargs)
        check_query(request)
        method = str(request.method).lower()
        if method in self.http_method_names and (handler := getattr(self, method, None)):
            setattr(self, method, partial(self._handle, handler))

    def _handle(self, handler: Any, request: Request, *args: Any, **kwargs: Any) -> Any:
        def act() -> Any:
            response = handler(request, *args, **kwargs)
            if tag := etags.tag_of(self, response):
                response["ETag"] = tag
            return response

        def rendered() -> Any:
            response = self.finalize_response(request, act(), *args, **kwargs)
            return response.render() if isinstance(response, Response) else response

        risk = preview.risk_to_preview(request)
        if risk:
            return preview.dry_run(request, risk, act)
        has_key = request.method == "POST" and request.headers.get(idempotency.HEADER)
        if has_key and idempotency.takes_key(self, request.path):
            return idempotency.run_idempotently(request, handler, rendered)
        if request.method in etags.METHODS and "If-Match" in request.headers:
            return etags.if_matching(self, request, act)
        return act()
