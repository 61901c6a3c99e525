"""The administrator's list of people, and a person's page."""

from typing import Any

from django.contrib import messages
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from core.http.form_fields import TextField
from core.http.pagination import NAME_SORT, apply_search, sorted_page
from tenants.auth.callers import principal_of
from tenants.models import Account, Grant, Identity, ScimUser
from tenants.services.invitations import invite_again
from tenants.services.people import change_person, delete_invitation, is_unused_invitation, reset_sign_in
from tenants.services.tokens import create_sign_in_link
from tenants.specs.accounts import PersonChange
from tenants.views.forms import SpecForm, handle_form, run_as_fields
from tenants.views.refusals import reporting_outcome


class PersonForm(SpecForm):
    email = TextField(
        "Email address",
        "If you change it, they keep their roles. Until their first sign-in, it says who gets the account.",
        required=True,
    )
    title = TextField("Name")
    uid, gid, groups = run_as_fields("Their workloads and file browser run as this user. It overrides a claim.")


def managed_person(request: HttpRequest, pk: str) -> Account:
    principal_of(request).require_administrator("manage people")
    return get_object_or_404(Account.objects.people(), pk=pk)


def roles_context(person: Account) -> dict[str, object]:
    """The context of `tenants/roles_held.html`."""
    return {
        "grants": Grant.objects.held_by([person.pk]).with_related().order_by("scope__path"),
        "groups": person.groups.order_by("name"),
        "identity": Identity.objects.filter(account=person).first(),
        "provisioned": ScimUser.objects.filter(account=person).select_related("provider").first(),
    }


def people_list(request: HttpRequest) -> HttpResponse:
    principal_of(request).require_administrator("manage people")
    people = apply_search(request, Account.objects.people(), "name", "title")
    sorts = NAME_SORT | {"sign-in": [F("last_login").asc(nulls_first=True)]}
    return render(request, "tenants/people.html", sorted_page(request, people, sorts))


def render_person(request: HttpRequest, person: Account, **extra: object) -> HttpResponse:
    """The view is in `portal.offboarding`, which passes what higher apps have to show as `extra`."""

    def save(document: dict[str, Any]) -> HttpResponse:
        change_person(principal_of(request), person, PersonChange.parse(document))
        messages.success(request, f"{person.name} is saved.")
        return redirect("person", person.pk)

    context = {"person": person, "is_unused": is_unused_invitation(person), **roles_context(person), **extra}
    form = PersonForm(request, {"email": person.name, "title": person.title, **person.run_as})
    form.merge_concurrent_edits()
    return handle_form(request, form, save, "tenants/person.html", **context)


@never_cache
@require_POST
def act_on_person(request: HttpRequest, pk: str, action: str) -> HttpResponse:
    principal = principal_of(request)
    person = managed_person(request, pk)
    if action == "link":
        link = create_sign_in_link(principal, person)
        context = {"name": person.name, "secret": link, "is_link": True, "back": reverse("person", args=[pk])}
        return render(request, "tenants/secret.html", context)
    outcome = {"reset": "can sign in afresh", "invite": "is sent the invitation again"}.get(action, f"is {action}d")
    with reporting_outcome(request, f"{person.name} {outcome}."):
        if action == "reset":
            reset_sign_in(principal, person)
        elif action == "invite":
            invite_again(principal, person)
        elif action == "delete":
            delete_invitation(principal, person)
            return redirect("people")
        else:
            change_person(principal, person, PersonChange(active=action == "activate"))
    return redirect("person", pk)
