"""The page for a person who is leaving, and the account pages, which list credentials from several apps."""

from typing import Any, NamedTuple

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField
from events.models import InvitationEmail
from portal.offboarding import services
from portal.offboarding.belongings import Belonging, BelongingKind, belongings_of, credentials_of
from tenants.auth.callers import principal_of
from tenants.models import Provider
from tenants.services.invitations import is_invited
from tenants.views.account import render_account
from tenants.views.forms import SpecForm, handle_form
from tenants.views.people import managed_person, render_person
from tenants.views.refusals import reporting_outcome
from turnwell.errors import Invalid
from turnwell.quantities import format_count

_PENDING = "pending"  # the section of whatever awaits approval, of any kind
_ONLY_STOPPED = "These can only be stopped."
_HEADINGS = {
    BelongingKind.WORKLOAD: ("Workloads", "Handing over disturbs nothing. Stopping cancels."),
    BelongingKind.EXPERIMENT: ("Experiments", "With all their trials."),
    _PENDING: ("Pending approvals", "What they have asked for. Stopping cancels the work or the request."),
    BelongingKind.HOME: ("Home folders", "One goes with its workspace. Stopping erases it, once that has ended."),
    BelongingKind.CREDENTIAL: (
        "Personal credentials",
        "Whoever gets one can use it in workloads. Stopping deletes it.",
    ),
    BelongingKind.SERVICE_ACCOUNT: ("Service accounts", "After a hand-over, their tokens last 7 days at most."),
    BelongingKind.WEBHOOK: (
        "Webhooks",
        "They may know the address and the secret, so change both. Stopping deletes it.",
    ),
    BelongingKind.TOKEN: ("Tokens", _ONLY_STOPPED),
    BelongingKind.KUBECONFIG: ("Kubeconfigs", _ONLY_STOPPED),
    BelongingKind.SIGN_IN_LINK: ("Sign-in links that they made", _ONLY_STOPPED),
    BelongingKind.SCIM_TOKEN: (
        "SCIM tokens that they made",
        "One works on after they leave, so rotate it. Stopping revokes it.",
    ),
    BelongingKind.ROLE: (
        "Roles",
        "Whoever gets a role can decide the requests that wait for it. Roles through a group follow the provider.",
    ),
}


class _Section(NamedTuple):
    title: str
    lead: str
    belongings: list[Belonging]


class HandOverForm(SpecForm):
    to = TextField("Hand over to", example="colleague@example.com")
    end_tokens = SelectField(
        "Service accounts' old tokens end", choices=[("false", "Within 7 days"), ("true", "At once")]
    )


def own_account(request: HttpRequest) -> HttpResponse:
    person = principal_of(request).account
    assert person
    return render_account(request, credentials=credentials_of(person))


def person_detail(request: HttpRequest, pk: str) -> HttpResponse:
    person = managed_person(request, pk)
    return render_person(
        request,
        person,
        credentials=credentials_of(person),
        is_invited=is_invited(person),
        sends_email=bool(settings.EMAIL_HOST),
        invitation=InvitationEmail.objects.filter(account=person).first(),
        provider=Provider.objects.for_email(person.name),
    )


@require_POST
def end_access(request: HttpRequest, pk: str) -> HttpResponse:
    person = managed_person(request, pk)
    with reporting_outcome(request, f"{person.name} is signed out, and all that was alive because of them has ended."):
        services.end_access(principal_of(request), person)
    return redirect("person", pk)


def offboard_person(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    person = managed_person(request, pk)
    form = HandOverForm(request)
    belongings = belongings_of(principal, person)
    if form.is_bound:
        ticked = request.POST.getlist("ticked")
    else:
        safe_either_way = services.HANDED_OVER_BY_DEFAULT & services.STOPPED_BY_DEFAULT
        ticked = [belonging.id for belonging in belongings if belonging.kind in safe_either_way]

    def stop_or_hand_over(document: dict[str, Any]) -> HttpResponse:
        if not ticked:
            raise Invalid.at("", "Tick what is to be handed over or stopped.")
        if "stop" in request.POST:
            stopped = services.stop(principal, person, services.StopSpec.parse({"items": ticked}))
            messages.success(request, f"Stopped {format_count(len(stopped), 'item')}.")
        else:
            fields = {"items": ticked, "to": document["to"], "end_tokens": document["end_tokens"] or False}
            spec = services.HandOverSpec.parse(fields)
            handed_over = services.hand_over(principal, person, spec)
            messages.success(request, f"Handed {format_count(len(handed_over), 'item')} over to {spec.to}.")
        return redirect("person-leaving", pk)

    context = {"person": person, "sections": _sections(belongings), "ticked": set(ticked)}
    return handle_form(request, form, stop_or_hand_over, "portal/leaving.html", **context)


def _sections(belongings: list[Belonging]) -> list[_Section]:
    sections = {key: _Section(title, lead, []) for key, (title, lead) in _HEADINGS.items()}
    for belonging in belongings:
        sections[_PENDING if belonging.awaits_approval else belonging.kind].belongings.append(belonging)
    return [section for section in sections.values() if section.belongings]
