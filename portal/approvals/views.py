"""The approvals page. It is one form, so that deciding a request loses nothing that was typed or ticked in others."""

from typing import Any, TypedDict

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.pagination import numbered_page
from portal.approvals.cards import build_cards
from portal.approvals.decisions import DecisionResult, Verdict, decide_requests
from portal.approvals.specs import MAX_DECISIONS, Decisions
from portal.approvals.work_queue import FILTER_NAMES, filter_choices, waiting_items
from portal.preview.middleware import respond_or_confirm
from tenants.auth.callers import audit_refusal, principal_of
from tenants.selectors.effects import summarize_labels
from turnwell.errors import Invalid
from turnwell.previews import Risk
from turnwell.quantities import format_count
from workloads.approvals.subjects import Subject
from workloads.selectors.reviews import reviews_of
from workloads.services.approval_outlook import forecast_if_approved
from workloads.views.workloads import visible_workloads

MAX_REQUESTS_SHOWN = 25
_DRAFT_KEY = "approvals_draft"
_MAX_DRAFT_LENGTH = 4000  # of each value that the session keeps. A comment may have half as many characters.
_COMMENT_PREFIX = "comment-"
_TICKED = "ticked"  # the name of the checkboxes, and the value of the buttons that decide those
_SUBJECT_CHOICES = [
    (Subject.WORKLOAD, "Workloads"),
    (Subject.EXPERIMENT, "Experiments"),
    (Subject.CHANGE, "Extensions and changes"),
    (Subject.QUOTA, "Quota"),
]


class _Draft(TypedDict):
    """What the form held when it was sent. The session carries it over the redirect."""

    comment: str
    comments: dict[str, str]  # by request id
    ticked: list[str]  # with their revisions, so that a request which has changed is ticked no longer


def work_queue(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    query = {name: request.GET.get(name, "") for name in FILTER_NAMES if request.GET.get(name)}
    items = waiting_items(principal, query)
    page = numbered_page(request, items, MAX_REQUESTS_SHOWN)
    undecided = visible_workloads(request).undecided()
    own = list(undecided.filter(requester=principal.account).order_by("pk")[:MAX_REQUESTS_SHOWN])
    reviews = reviews_of(own)
    is_refresh = "HX-Request" in request.headers  # the browser keeps the fields of a live page itself
    draft = None if is_refresh else request.session.pop(_DRAFT_KEY, None)
    cards = build_cards(principal, page["rows"])
    context = page | {
        "requests": cards,
        "cards_with_comments": [(card, draft["comments"].get(card.id, "") if draft else "") for card in cards],
        "total": len(items),
        "query": query,
        "subjects": _SUBJECT_CHOICES,
        "choices": filter_choices(principal),
        "draft": draft,
        "own": [(workload, reviews[workload.key]) for workload in own],
    }
    return render(request, "portal/approvals.html", context)


def forecast(request: HttpRequest, key: str) -> HttpResponse:
    """A forecast takes a run of the scheduler, so a card asks for its own once it is on the screen.

    A browser without scripts follows a link instead, and gets a whole page.
    """
    workload = visible_workloads(request).fetch(key)
    is_part = "HX-Request" in request.headers
    template = "portal/approval_forecast.html" if is_part else "portal/approval_forecast_page.html"
    return render(request, template, {"workload": workload, "forecast": forecast_if_approved(workload)})


@require_POST
def decide(request: HttpRequest) -> HttpResponse:
    """The button's name is `approve` or `reject`. Its value is a request's reference, or `ticked`."""
    form = request.POST
    draft = _draft_of(form)
    request.session[_DRAFT_KEY] = draft
    back = redirect(f"{reverse('approvals')}?{request.GET.urlencode()}".removesuffix("?"))
    verdict = Verdict.APPROVED if "approve" in form else Verdict.REJECTED
    button = form.get("approve", form.get("reject", ""))
    references = form.getlist(_TICKED) if button == _TICKED else [button]
    if not any(references):
        messages.warning(request, "Nothing was decided. Tick some requests, and then choose Approve or Reject.")
        return back
    try:
        decisions = Decisions.parse(_document_of(form, references, is_together=button == _TICKED))
    except Invalid as invalid:
        messages.error(request, f"Nothing was decided. {invalid.detail}")
        return back

    def decide_and_report(request: HttpRequest) -> HttpResponse:
        results = decide_requests(principal_of(request), decisions, verdict)
        _report(request, results, draft)
        if button == _TICKED and all(result.is_decided for result in results):
            draft["comment"] = ""
        return back

    raises_quota = verdict is Verdict.APPROVED and any(reference.is_for_quota for reference in decisions.requests)
    return respond_or_confirm(request, Risk.WORK, decide_and_report) if raises_quota else decide_and_report(request)


def _draft_of(form: QueryDict) -> _Draft:
    names = [name for name in form if name.startswith(_COMMENT_PREFIX) and form[name]][:MAX_DECISIONS]
    return {
        "comment": form.get("comment", "")[:_MAX_DRAFT_LENGTH],
        "comments": {
            name.removeprefix(_COMMENT_PREFIX)[:100]: form.get(name, "")[:_MAX_DRAFT_LENGTH] for name in names
        },
        "ticked": [reference[:100] for reference in form.getlist(_TICKED)[:MAX_DECISIONS]],
    }


def _document_of(form: QueryDict, references: list[str], *, is_together: bool) -> dict[str, Any]:
    requests = []
    for reference in references:
        request_id, _, revision = reference.partition(":")
        comment = form.get(f"{_COMMENT_PREFIX}{request_id}")
        requests.append({"id": request_id, "revision": revision or None, "comment": comment})
    return {"requests": requests, "comment": form.get("comment") if is_together else None}


def _report(request: HttpRequest, results: list[DecisionResult], draft: _Draft) -> None:
    decided = [result for result in results if result.is_decided]
    if len(results) == 1 and decided:
        messages.success(request, decided[0].detail)
    elif decided:
        count = format_count(len(results), "request")
        if len(decided) < len(results):
            count = f"{len(decided)} of {count}"
        labels = summarize_labels([result.label for result in decided])
        messages.success(request, f"{decided[0].verdict.capitalize()} {count}: {labels}.")
    for result in results:
        if result.refusal:
            audit_refusal(request, result.refusal)
            comment = draft["comments"].get(result.id)  # its card may be gone
            messages.error(request, result.detail + (f" Your comment was not saved: “{comment}”" if comment else ""))
