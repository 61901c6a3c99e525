"""Errors outside the API's views: a page for people, a problem document under /api/, and SCIM's own under /scim/."""

from http import HTTPStatus

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from core.http.problems import problem_response
from portal.scim.responses import is_scim_path, scim_error
from tenants.auth.callers import audit_refusal
from turnwell.errors import Forbidden


def error_response(request: HttpRequest, status: int, detail: str, *, is_stale_form: bool = False) -> HttpResponse:
    if request.path.startswith("/api/"):
        return problem_response(status, detail)
    if is_scim_path(request.path):
        return scim_error(status, detail)
    context = {"title": HTTPStatus(status).phrase.capitalize(), "detail": detail, "is_stale_form": is_stale_form}
    # The navigation needs a signed-in person and the database, and either may be the cause of the error.
    if status < 500 and hasattr(request, "user") and request.user.is_authenticated:
        page = render_to_string("error.html", {**context, "layout": "layout.html"}, request)
    else:
        page = render_to_string("error.html", {**context, "layout": "plain.html"})
    return HttpResponse(page, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        return error_response(request, 400, "The portal does not answer to this host name. Use its public address.")
    return error_response(request, 400, "The request is malformed, or has too many fields.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    hint = "" if request.path.endswith("/") else " Addresses end with a slash."
    return error_response(request, 404, f"There is nothing at this address, or you may not see it.{hint}")


def server_error(request: HttpRequest) -> HttpResponse:
    return error_response(request, 500, "Something went wrong in the portal. Its log has the details.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    detail = "This form is from before you last signed in, or from another site. Go back, reload it and send it again."
    audit_refusal(request, Forbidden(detail))
    return error_response(request, 403, detail, is_stale_form=True)
