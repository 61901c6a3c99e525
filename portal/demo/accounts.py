"""Lets the demo's administrator act as another person, so that one person can try both submitting and approving."""

from django.contrib import auth
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from tenants.auth.callers import ACTING_ADMINISTRATOR, principal_of
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.services import audit


def switch_account(request: HttpRequest) -> HttpResponse:
    people = Account.objects.people().filter(is_active=True)
    administrator = principal_of(request)
    if administrator.via:  # the session already acts as somebody else
        administrator = Principal.of(people.fetch(administrator.via), administrator.address)
    administrator.require_administrator("act as somebody else")
    if request.method != "POST":
        context = {"people": people.prefetch_related("grants__scope").order_by("pk")}
        return render(request, "portal/accounts.html", context)
    person = people.fetch(request.POST.get("email", "").replace("\0", ""), "person")
    with transaction.atomic():
        audit.record(administrator, "person.act-as", person.name, Scope.objects.site())
    auth.login(request, person)
    if person != administrator.account:
        request.session[ACTING_ADMINISTRATOR] = administrator.name
    return redirect("front-page")
