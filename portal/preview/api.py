"""Implements `?dry_run=true` for the API routes that can do harm."""

from collections.abc import Callable

from django.db import transaction
from rest_framework.request import Request
from rest_framework.response import Response

from portal.preview.comparison import Comparison
from portal.preview.serializers import PreviewSerializer
from tenants.api.etags import lock_site
from tenants.auth.callers import principal_of
from turnwell.errors import Invalid
from turnwell.previews import Risk, risk_of_api_call
from turnwell.schema import Flag, Spec

DRY_RUN = "dry_run"
# Their views read the parameter.
_PATHS_WITH_OWN_DRY_RUN = "site/", "grants/import/", "site/files/", "price-corrections/", "workloads/actions/"


class _DryRunQuery(Spec):
    dry_run: Flag


def risk_to_preview(request: Request) -> Risk:
    """Returns `Risk.NONE` unless the request asks for a dry run.

    A misspelt parameter is refused, and so is a route without a dry run: ignoring either would make the real change.
    """
    path = request.path.removeprefix("/api/v1/")
    spellings = [name for name in request.GET if name.lower().replace("-", "").replace("_", "") == "dryrun"]
    if request.method in ("GET", "HEAD", "OPTIONS") or not spellings:
        return Risk.NONE
    if spellings != [DRY_RUN] or len(request.GET.getlist(DRY_RUN)) > 1:
        raise Invalid.at(spellings[0], "Nothing was done. For a dry run, give dry_run=true once.")
    query = _DryRunQuery.parse({DRY_RUN: request.GET[DRY_RUN]})
    if not query.dry_run or path in _PATHS_WITH_OWN_DRY_RUN:
        return Risk.NONE
    risk = risk_of_api_call(str(request.method), path)
    if not risk:
        raise Invalid.at(DRY_RUN, "This route has no dry run, so nothing was done. Leave it out to make the change.")
    return risk


@transaction.atomic
def dry_run(request: Request, risk: Risk, make_change: Callable[[], object]) -> Response:
    """Runs the real handler and rolls it back, so a dry run refuses whatever the real request would."""
    principal = principal_of(request)
    lock_site(principal)
    comparison = Comparison(principal, risk)
    make_change()
    preview = comparison.preview()
    transaction.set_rollback(True)
    return Response(PreviewSerializer(preview).data)
