"""Who is calling, what they sent, and how they are answered."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from django.contrib.auth.decorators import login_not_required
from django.db import OperationalError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from pydantic import ConfigDict

from core.http.problems import DATABASE_UNAVAILABLE
from tenants.api.authentication import AccountThrottle, BearerAuthentication
from tenants.auth.callers import address_of, audit_refusal, principal_of
from tenants.auth.principal import Principal
from turnwell.documents import read_json
from turnwell.errors import Forbidden, NotFound, Refusal, quoted
from turnwell.schema import Spec
from workloads.api.attempt_tokens import authenticate_attempt
from workloads.lifecycle.attempt_tokens import has_attempt_token
from workloads.models import Run, Workload
from workloads.storage.runs import get_or_create_run

_LISTS = "order_by", "experiment_ids", "stages"  # in a query
_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}


class Message(Spec):
    """MLflow's clients send more than is needed, and more with each version."""

    model_config = ConfigDict(extra="ignore")
    null_is_absent = True


M = TypeVar("M", bound=Message)


class Exists(Refusal):
    pass


@dataclass
class Call:
    request: HttpRequest
    workload: Workload | None  # whose token it is, unless it is a person's

    @cached_property
    def principal(self) -> Principal:
        """A workload acts as its requester, and only on what `runs` gives it."""
        if self.workload:
            return Principal.of(self.workload.requester, address_of(self.request), f"workload {self.workload.key}")
        return principal_of(self.request)

    @cached_property
    def body(self) -> Any:
        if self.request.method == "GET" or not self.request.body:
            return {key: values if key in _LISTS else values[-1] for key, values in self.request.GET.lists()}
        return read_json(self.request.body)

    def read(self, message: type[M]) -> M:
        return message.parse(self.body)

    def runs(self) -> QuerySet[Run]:
        rows = self.workload.runs.all() if self.workload else Run.objects.visible_to(self.principal)
        return rows.select_related("workload__project")

    def run(self, key: str) -> Run:
        if self.workload and key == self.workload.key:
            return get_or_create_run(self.workload)
        if found := self.runs().filter(key=key).first():
            return found
        cause = "this token is good for its own workload alone" if self.workload else "you may not see it"
        raise NotFound(f"There is no run {quoted(key)}, or {cause}.")

    def own_run(self, key: str) -> Run:
        self.reporter()
        return self.run(key)

    def reporter(self) -> Workload:
        if not self.workload:
            raise Forbidden("Only a workload writes to its runs, with the token in its MLFLOW_TRACKING_TOKEN.")
        return self.workload


def route(**handlers: Callable[..., Any]) -> Callable[..., HttpResponseBase]:
    """By method. A handler takes the `Call`, and returns a response or what to send as JSON."""

    @csrf_exempt
    @login_not_required
    def view(request: Any, **parts: str) -> HttpResponseBase:
        try:
            call = _authenticated(request)
            if not (handler := handlers.get(request.method.lower())):
                return _error(
                    404, "ENDPOINT_NOT_FOUND", f"Turnwell does not serve {quoted(request.path)} of MLflow's API."
                )
            answer = handler(call, **parts)
            return answer if isinstance(answer, HttpResponseBase) else JsonResponse(answer or {})
        except Refusal as refusal:
            audit_refusal(request, refusal)
            code = "RESOURCE_ALREADY_EXISTS" if isinstance(refusal, Exists) else _CODES.get(refusal.status)
            return _error(
                400 if refusal.status == 409 else refusal.status, code or "INVALID_PARAMETER_VALUE", refusal.detail
            )
        except OperationalError:
            return _error(503, _CODES[503], DATABASE_UNAVAILABLE)

    return view


def milliseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def pairs(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _authenticated(request: Any) -> Call:
    if has_attempt_token(request.path, request.headers.get("Authorization", "")):
        return Call(request, authenticate_attempt(request).workload)
    request.user, request.auth = BearerAuthentication().authenticate(request)
    AccountThrottle().require(str(request.user.pk))
    return Call(request, None)


def _error(status: int, code: str, message: str) -> JsonResponse:
    return JsonResponse({"error_code": code, "message": message}, status=status)
