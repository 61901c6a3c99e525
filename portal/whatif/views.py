"""The pages on which somebody asks "what if?", reads the answer, and acts on it."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.pagination import newest_first_page, numbered_page
from portal.dashboard.quota_form import QuotaForm
from portal.models import WhatIf
from portal.simulator.conclusion import ProjectOutcome, Verdict
from portal.simulator.descriptions import describe_period
from portal.whatif import limits
from portal.whatif.answers import VisibleAnswer, visible_answer
from portal.whatif.changes import Changes
from portal.whatif.follow_up import apply_what_if, request_what_if
from portal.whatif.form import WhatIfForm, fields_to_repeat, quota_field
from portal.whatif.remainder import Remainder
from portal.whatif.services import cancel_what_if, create_what_if, delete_what_if
from portal.whatif.specs import WhatIfApplySpec, WhatIfRequestSpec, WhatIfSpec
from quotas.views.branch_form import QUOTA_COLUMNS
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.forms import handle_form
from tenants.views.refusals import collecting_refusals, reporting_outcome

_ROWS_PER_GROUP = 10
_HEADINGS = {Verdict.GAINS: "Who gains", Verdict.LOSES: "Who loses", Verdict.SAME: "About the same"}


class _OutcomeGroup(NamedTuple):
    verdict: str
    heading: str
    rows: list[ProjectOutcome]
    total: int


def what_if_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.ORGANISE)
    page = newest_first_page(request, WhatIf.objects.visible_to(principal).with_related())
    context = {
        **page,
        "rows": [(what_if, Changes.of(what_if)) for what_if in page["rows"]],
        "is_live": any(what_if.is_unfinished for what_if in page["rows"]),
        "limits": limits,
    }
    return render(request, "whatif/list.html", context)


def new_what_if(request: HttpRequest) -> HttpResponse:
    """The query can fill in any field, or with `like=ID` all the fields of an earlier what-if."""
    principal = principal_of(request)
    earlier_id = request.GET.get("like", "")
    is_id = earlier_id.isascii() and earlier_id.isdigit() and len(earlier_id) < 19
    earlier = WhatIf.objects.visible_to(principal).with_related().filter(pk=earlier_id).first() if is_id else None
    form = WhatIfForm(request, fields_to_repeat(earlier) if earlier else request.GET.dict())
    if not form.is_usable or form.asks_for_rows:
        return render(request, "whatif/new.html", {"form": form, "limits": limits})

    def replay(document: dict[str, Any]) -> HttpResponse:
        return redirect(create_what_if(principal, WhatIfSpec.parse(document)).url)

    return handle_form(request, form, replay, "whatif/new.html", limits=limits)


@require_POST
def from_quota_editor(request: HttpRequest) -> HttpResponse:
    """Opens the form with what has been typed into the dashboard's editor of one quota."""
    editor = QuotaForm(request)
    key = editor.scope.pk, editor.pool.pk
    query = {"department": editor.parent.name_if(Scope.Kind.DEPARTMENT) or "", "pool": editor.pool.name}
    query |= {quota_field(column, key): str(editor[column].value() or "")[:20] for column in QUOTA_COLUMNS}
    guarantee_field = quota_field("guaranteed", key)
    query[guarantee_field] = query[guarantee_field] or "0"  # in the editor, an empty row is still a quota
    return redirect(f"{reverse('new-what-if')}?{urlencode(query)}")


def what_if_detail(request: HttpRequest, pk: str, status: int = 200) -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.ORGANISE)
    what_if = WhatIf.objects.visible_to(principal).with_related().filter(pk=pk).first()
    if not what_if:  # a notification or a request can outlast it
        messages.warning(request, "That what-if has been deleted, or is about a department that you do not administer.")
        return redirect("what-ifs")
    context: dict[str, Any] = {
        "what_if": what_if,
        "changes": Changes.of(what_if),
        "period": describe_period(what_if.since, what_if.until),
        "limits": limits,
        "justification": request.POST.get("justification", ""),
    }
    answer = visible_answer(principal, what_if) if what_if.state == WhatIf.State.SUCCEEDED else None
    if answer:
        context |= {"answer": answer, "remainder": Remainder(principal, what_if), **_outcome_groups(request, answer)}
    return render(request, "whatif/detail.html", context, status=status)


@require_POST
def apply_change(request: HttpRequest, pk: str) -> HttpResponse:
    what_if = _fetch(request, pk)
    with collecting_refusals(request) as refusals:
        spec = WhatIfApplySpec(even_if_changed=_has_seen_all_changes(request, what_if))
        apply_what_if(principal_of(request), what_if, spec)
        messages.success(request, "The change is made.")
    return what_if_detail(request, pk, status=refusals[0].status) if refusals else redirect(what_if.url)


@require_POST
def request_change(request: HttpRequest, pk: str) -> HttpResponse:
    what_if = _fetch(request, pk)
    with collecting_refusals(request) as refusals:
        values = {
            "justification": request.POST.get("justification"),
            "even_if_changed": _has_seen_all_changes(request, what_if),
        }
        request_what_if(principal_of(request), what_if, WhatIfRequestSpec.parse(values))
        messages.success(request, "You have asked for the change.")
    return what_if_detail(request, pk, status=refusals[0].status) if refusals else redirect(what_if.url)


@require_POST
def cancel(request: HttpRequest, pk: str) -> HttpResponse:
    what_if = _fetch(request, pk)
    with reporting_outcome(request, "The replay is cancelled."):
        cancel_what_if(principal_of(request), what_if)
    return redirect(what_if.url)


@require_POST
def delete(request: HttpRequest, pk: str) -> HttpResponse:
    delete_what_if(principal_of(request), _fetch(request, pk))
    messages.success(request, "The what-if is deleted.")
    return redirect("what-ifs")


def _fetch(request: HttpRequest, pk: str) -> WhatIf:
    return get_object_or_404(WhatIf.objects.visible_to(principal_of(request)).with_related(), pk=pk)


def _has_seen_all_changes(request: HttpRequest, what_if: WhatIf) -> bool:
    return request.POST.get("seen") == Remainder(principal_of(request), what_if).digest


def _outcome_groups(request: HttpRequest, answer: VisibleAnswer) -> dict[str, Any]:
    """The first projects of each verdict, or with `show=VERDICT` all of one verdict, a page at a time."""
    groups = []
    for verdict, heading in _HEADINGS.items():
        outcomes = [outcome for outcome in answer["projects"] if outcome["verdict"] == verdict]
        if request.GET.get("show") == verdict:
            page = numbered_page(request, outcomes)
            return page | {"groups": [_OutcomeGroup(verdict, heading, page["rows"], len(outcomes))], "shows_one": True}
        groups.append(_OutcomeGroup(verdict, heading, outcomes[:_ROWS_PER_GROUP], len(outcomes)))
    return {"groups": groups}
