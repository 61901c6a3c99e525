"""Asks before a page's form or button does harm."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme

from portal.middleware.requests import GetResponse
from portal.preview.comparison import Comparison, Preview
from tenants.api.etags import lock_site
from tenants.auth.callers import principal_of
from turnwell.previews import Risk, risk_of_route

CONSENT = "accepted"  # the form's field
_RETURN_TO = "return_to"
_SECRET_FIELDS = {"secret_value": "Client secret"}  # with their labels. The question asks for them again
_ANY = "[^/]+"
_PAGES = {
    f"/(departments|projects)/{_ANY}/(edit|delete)/": Risk.WORK | Risk.ACCESS,
    f"/pools/{_ANY}/(edit|delete)/": Risk.WORK,
    "/dashboard/": Risk.WORK,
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
        risk = risk_of_route(_PAGES, request.path) if request.method == "POST" else Risk.NONE
        if not risk or not request.user.is_authenticated:
            return get_response(request)
        principal = principal_of(request)
        with transaction.atomic():
            lock_site(principal)  # so nobody saves between the form's reading of the organisation and its saving
            comparison = Comparison(principal, risk)
            response = get_response(request)
            if response.status_code >= 400:
                transaction.set_rollback(response.status_code >= 500)  # a refusal's audit entry stays
                return response
            preview = comparison.preview()
            if preview.is_covered_by(request.POST.get(CONSENT, "")):
                return response
            transaction.set_rollback(True)
        list(messages.get_messages(request))  # discards the view's message that it has saved
        return _question(request, preview)

    return middleware


def _question(request: HttpRequest, preview: Preview) -> HttpResponse:
    """A page that sends the same form again, with the consent."""
    own = CONSENT, _RETURN_TO, "csrfmiddlewaretoken", *_SECRET_FIELDS
    fields = [(name, value) for name, values in request.POST.lists() for value in values if name not in own]
    back = request.POST.get(_RETURN_TO) or request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(back, request.get_host()):
        back = "/"
    context = {"preview": preview, "fields": fields, "back": back, "has_changed": bool(request.POST.get(CONSENT))}
    context["messages"] = []  # the request still holds the discarded ones
    context["secrets"] = [(name, label) for name, label in _SECRET_FIELDS.items() if request.POST.get(name)]
    return render(request, "portal/confirm.html", context, status=409)
