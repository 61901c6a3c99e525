from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField
from portal.offboarding import services
from portal.offboarding.belongings import Kind, belongings_of, credentials_of
from tenants.auth.callers import principal_of
from tenants.views.account import render_account
from tenants.views.forms import SpecForm, handle_form
from tenants.views.people import person_at, render_person
from tenants.views.refusals import reporting_outcome
from turnwell.errors import Invalid
from turnwell.quantities import format_count

_PENDING = "pending"
_SECTIONS = {
    Kind.WORKLOAD: ("Workloads", "Handing over disturbs nothing. Stopping cancels."),
    Kind.EXPERIMENT: ("Experiments", "With all their trials."),
    _PENDING: ("Pending approvals", "What they have asked for. Stopping cancels the work or the request."),
    Kind.HOME: ("Home folders", "One goes with its workspace. Stopping erases it, once that has ended."),
    Kind.CREDENTIAL: ("Personal credentials", "Whoever gets one can use it in workloads. Stopping deletes it."),
    Kind.SERVICE_ACCOUNT: ("Service accounts", "After a hand-over, their tokens last 7 days at most."),
    Kind.WEBHOOK: ("Webhooks", "They may know the address and the secret, so change both. Stopping deletes it."),
    Kind.TOKEN: ("Tokens", "These can only be stopped."),
    Kind.KUBECONFIG: ("Kubeconfigs", "These can only be stopped."),
    Kind.SIGN_IN_LINK: ("Sign-in links that they made", "These can only be stopped."),
    Kind.ROLE: ("Roles", "With a role go the approvals that wait for it. Those of their groups are the provider's."),
}


class LeavingForm(SpecForm):
    to = TextField("Hand over to", example="colleague@example.com")
    end_tokens = SelectField(
        "Service accounts' old tokens end", choices=[("false", "Within 7 days"), ("true", "At once")]
    )


def account_page(request: HttpRequest) -> HttpResponse:
    person = principal_of(request).account
    assert person
    return render_account(request, alive=credentials_of(person))


def person_page(request: HttpRequest, pk: str) -> HttpResponse:
    person = person_at(request, pk)
    return render_person(request, person, alive=credentials_of(person))


@require_POST
def end_access(request: HttpRequest, pk: str) -> HttpResponse:
    person = person_at(request, pk)
    with reporting_outcome(request, f"{person.name} is signed out, and all that was alive because of them has ended."):
        services.end_access(principal_of(request), person)
    return redirect(f"/people/{pk}/")


def leaving_page(request: HttpRequest, pk: str) -> HttpResponse:
    principal, person, form = principal_of(request), person_at(request, pk), LeavingForm(request)
    belongings, ticked = belongings_of(principal, person), request.POST.getlist("ticked")

    def act(document: dict[str, Any]) -> HttpResponse:
        if not ticked:
            raise Invalid.at("", "Tick what is to be handed over or stopped.")
        if "stop" in request.POST:
            done = services.stop(principal, person, services.StopSpec.parse({"items": ticked}))
            messages.success(request, f"Stopped {format_count(len(done), 'item')}.")
        else:
            choices = {"to": document["to"], "end_tokens": document["end_tokens"] or False}
            entry = services.HandOverSpec.parse({"items": ticked, **choices})
            done = services.hand_over(principal, person, entry)
            messages.success(request, f"Handed {format_count(len(done), 'item')} over to {entry.to}.")
        return redirect(request.path)

    if not form.is_bound:
        ticked = [each.id for each in belongings if each.kind in services.HANDED_OVER & services.STOPPED]
    sections = [
        (title, lead, rows)
        for key, (title, lead) in _SECTIONS.items()
        if (rows := [each for each in belongings if (_PENDING if each.awaits_approval else each.kind) == key])
    ]
    return handle_form(request, form, act, "portal/leaving.html", person=person, sections=sections, ticked=set(ticked))
