"""The middleware that asks for confirmation before a page's form or button does harm."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from portal.middleware.requests import GetResponse
from portal.preview.comparison import ChangePreview, Comparison
from tenants.api.etags import lock_site
from tenants.auth.callers import principal_of
from turnwell.previews import Risk, risk_of_route

CONSENT_FIELD = "accepted"
_RETURN_TO_FIELD = "return_to"
# A secret is never sent back to the browser, so the confirmation page asks for these fields again, under these labels.
_SECRET_FIELDS = {"secret_value": "Client secret"}
_ANY = "[^/]+"
_RISK_BY_PATH = {
    f"/(departments|projects)/{_ANY}/(edit|delete)/": Risk.WORK | Risk.ACCESS,
    f"/pools/{_ANY}/(edit|delete)/": Risk.WORK,
    "/dashboard/": Risk.WORK,
    f"/what-if/{_ANY}/apply/": Risk.WORK,
    "/new/(department|project|pool|loan|temporary-quota)/": Risk.WORK,
    f"/(quota-requests/{_ANY}/approve|(loans|temporary-quotas)/{_ANY}/end)/": Risk.WORK,
    f"/(members/{_ANY}/remove|people/{_ANY}/(deactivate|end-access|reset))/": Risk.ACCESS,
    f"/people/{_ANY}/leaving/": Risk.WORK | Risk.ACCESS,
    "/new/member/": Risk.ACCESS,
    f"/((roles|providers)/{_ANY}/edit|(roles|providers|service-accounts)/{_ANY}/delete)/": Risk.ACCESS,
    f"(/service-accounts/{_ANY})?/tokens/{_ANY}/revoke/": Risk.ACCESS,
    "/security/": Risk.ACCESS,
}


def confirm_harmful_changes(get_response: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponse:
        risk = risk_of_route(_RISK_BY_PATH, request.path) if request.method == "POST" else Risk.NONE
        if not risk or not request.user.is_authenticated:
            return get_response(request)
        return respond_or_confirm(request, risk, get_response)

    return middleware


def respond_or_confirm(request: HttpRequest, risk: Risk, get_response: GetResponse) -> HttpResponse:
    """Undoes the change and asks first, if it does harm without consent. Also for a view whose input sets the risk."""
    principal = principal_of(request)
    with transaction.atomic():
        # The lock keeps others from changing the organisation between the form's reading and its saving.
        lock_site(principal)
        comparison = Comparison(principal, risk)
        response = get_response(request)
        if response.status_code >= 400:
            transaction.set_rollback(response.status_code >= 500)  # a refusal's audit entry stays
            return response
        preview = comparison.preview()
        if preview.is_covered_by(request.POST.get(CONSENT_FIELD, "")):
            return response
        transaction.set_rollback(True)
    list(messages.get_messages(request))  # discards the view's message that it has saved
    return _render_confirmation(request, preview)


def _render_confirmation(request: HttpRequest, preview: ChangePreview) -> HttpResponse:
    """Renders a page that shows the effects and submits the same form again, with the consent."""
    not_repeated = {CONSENT_FIELD, _RETURN_TO_FIELD, "csrfmiddlewaretoken", *_SECRET_FIELDS}
    fields = [(name, value) for name, values in request.POST.lists() for value in values if name not in not_repeated]
    return_url = request.POST.get(_RETURN_TO_FIELD) or request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(return_url, request.get_host()):
        return_url = reverse("front-page")
    context = {
        "preview": preview,
        "fields": fields,
        "secrets": [(name, label) for name, label in _SECRET_FIELDS.items() if request.POST.get(name)],
        "return_url": return_url,
        "has_changed": bool(request.POST.get(CONSENT_FIELD)),
        "messages": [],  # the request still holds the discarded ones
    }
    return render(request, "portal/confirm.html", context, status=409)
