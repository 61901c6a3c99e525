"""Lets the demo's administrator act as another person, so that one person can try both asking and approving."""

from django.contrib import auth
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from tenants.auth.callers import ACTING_ADMINISTRATOR, principal_of
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.services import audit


def switch_account(request: HttpRequest) -> HttpResponse:
    principal, people = principal_of(request), Account.objects.people().filter(is_active=True)
    real = Principal.of(people.fetch(principal.via), principal.address) if principal.via else principal
    real.require_administrator("act as somebody else")
    if request.method != "POST":
        return render(
            request, "portal/accounts.html", {"people": people.prefetch_related("grants__scope").order_by("pk")}
        )
    person = people.fetch(request.POST.get("email", "").replace("\0", ""), "person")
    with transaction.atomic():
        audit.record(real, "person.act-as", person.name, Scope.objects.site())
    auth.login(request, person)
    if person != real.account:
        request.session[ACTING_ADMINISTRATOR] = real.name
    return redirect("/")
