"""DRF's exception handler, which also puts refusals of access in the audit log."""

from typing import Any

from django.http import JsonResponse

from core.http.problems import problem_for_exception
from tenants.auth.callers import audit_refusal
from turnwell.errors import Refusal


def handle_exception(error: Exception, context: dict[str, Any]) -> JsonResponse | None:
    if isinstance(error, Refusal):
        audit_refusal(context["request"], error)
    return problem_for_exception(error)
