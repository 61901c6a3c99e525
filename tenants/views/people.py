"""The administrator's list of people, and a person's page."""

from typing import Any

from django.contrib import messages
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from core.http.form_fields import TextField
from core.http.pagination import NAME_SORT, apply_search, sorted_page
from tenants.auth.callers import principal_of
from tenants.models import Account, Grant, Identity
from tenants.services.people import change_person, delete_invitation, is_unused_invitation, reset_sign_in
from tenants.services.tokens import create_sign_in_link
from tenants.specs.accounts import PersonChange
from tenants.views.forms import SpecForm, handle_form, run_as_fields
from tenants.views.refusals import reporting_outcome


class PersonForm(SpecForm):
    email = TextField(
        "Email address",
        "Their roles follow a change. Until their first sign-in, it says who gets the account.",
        required=True,
    )
    title = TextField("Name")
    uid, gid, groups = run_as_fields("Their workloads and file browser run as this user. It overrides a claim.")


def person_at(request: HttpRequest, pk: str) -> Account:
    principal_of(request).require_administrator("manage people")
    return get_object_or_404(Account.objects.people(), pk=pk)


def people_list(request: HttpRequest) -> HttpResponse:
    principal_of(request).require_administrator("manage people")
    rows = apply_search(request, Account.objects.people(), "name", "title")
    sorts = NAME_SORT | {"sign-in": [F("last_login").asc(nulls_first=True)]}
    return render(request, "tenants/people.html", sorted_page(request, rows, sorts))


def render_person(request: HttpRequest, person: Account, **extra: Any) -> HttpResponse:
    """`extra` is what other apps have to show."""

    def act(document: dict[str, Any]) -> HttpResponse:
        change_person(principal_of(request), person, PersonChange.parse(document))
        messages.success(request, f"{person.name} is saved.")
        return redirect(request.path)

    context = {
        "person": person,
        "is_unused": is_unused_invitation(person),
        "grants": Grant.objects.held_by([person.pk]).in_full().order_by("scope__path"),
        "groups": person.groups.order_by("name"),
        "identity": Identity.objects.filter(account=person).first(),
    }
    form = PersonForm(request, {"email": person.name, "title": person.title, **person.run_as})
    form.merge_concurrent_edits()
    return handle_form(request, form, act, "tenants/person.html", **context, **extra)


@never_cache
@require_POST
def act_on_person(request: HttpRequest, pk: str, action: str) -> HttpResponse:
    principal, person = principal_of(request), person_at(request, pk)
    if action == "link":
        context = {"name": person.name, "secret": create_sign_in_link(principal, person), "back": f"/people/{pk}/"}
        return render(request, "tenants/secret.html", context | {"is_link": True})
    done = "can sign in afresh" if action == "reset" else f"is {action}d"
    with reporting_outcome(request, f"{person.name} {done}."):
        if action == "reset":
            reset_sign_in(principal, person)
        elif action == "delete":
            delete_invitation(principal, person)
        else:
            change_person(principal, person, PersonChange(active=action == "activate"))
    if action == "delete" and not Account.objects.filter(pk=pk).exists():
        return redirect("/people/")
    return redirect(f"/people/{pk}/")
