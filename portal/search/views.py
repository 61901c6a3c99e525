"""The page of a search's results, and the suggestions that the search box shows while somebody types."""

from itertools import groupby
from typing import NamedTuple
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.urls import reverse

from portal.search.finders import MAX_LIMIT, MAX_TEXT_LENGTH, ResultKind, SearchQuery, SearchResult, search
from portal.search.workloads import finds_older_workloads
from tenants.auth.callers import principal_of

RESULTS_PER_KIND = 10
SUGGESTIONS_PER_KIND = 4


class _Section(NamedTuple):
    heading: str
    results: list[SearchResult]
    more_url: str  # empty if there are no more


def search_page(request: HttpRequest) -> HttpResponse:
    query = _parse_query(request)
    limit = MAX_LIMIT if query.kind else RESULTS_PER_KIND
    results = search(principal_of(request), query.q, query.kind, limit + 1)
    if results and results[0].is_id_match:
        return redirect(results[0].url)
    context = {
        "search_text": query.q,
        "kind": query.kind,
        "sections": _sections(results, query.q, limit),
        "is_only_recent": query.q and not query.kind and not finds_older_workloads(query.q),
    }
    return render(request, "portal/search.html", context)


def suggestions(request: HttpRequest) -> HttpResponse:
    """Rendered without the request, which spares the layout's queries at each key."""
    text = _parse_query(request).q
    results = search(principal_of(request), text, None, SUGGESTIONS_PER_KIND)
    context = {"search_text": text, "sections": _sections(results, text, SUGGESTIONS_PER_KIND)}
    return HttpResponse(render_to_string("portal/search_suggestions.html", context))


def _parse_query(request: HttpRequest) -> SearchQuery:
    text = " ".join(request.GET.get("q", "").split())[:MAX_TEXT_LENGTH]
    return SearchQuery.parse({"q": text, "kind": request.GET.get("kind") or None})


def _sections(results: list[SearchResult], text: str, limit: int) -> list[_Section]:
    sections = []
    for kind, group in groupby(results, key=lambda result: result.kind):
        found = list(group)
        heading = "People" if kind is ResultKind.PERSON else f"{kind.capitalize()}s"
        sections.append(_Section(heading, found[:limit], _more_url(kind, text) if len(found) > limit else ""))
    return sections


def _more_url(kind: ResultKind, text: str) -> str:
    if kind in (ResultKind.WORKLOAD, ResultKind.EXPERIMENT, ResultKind.MODEL):  # their own lists have filters and pages
        return f"{reverse(f'{kind}s')}?{urlencode({'q': text})}"
    return f"{reverse('search')}?{urlencode({'q': text, 'kind': kind})}"
