"""`?dry_run=true` on the routes that can do harm."""

from collections.abc import Callable
from typing import Any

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
_OWN_DRY_RUNS = "site/", "price-corrections/"  # these views read the parameter themselves


class _Query(Spec):
    dry_run: Flag


def risk_to_preview(request: Request) -> Risk:
    """No risk unless a dry run is asked for. A route that has none refuses it, or the change would be made for real."""
    path = request.path.removeprefix("/api/v1/")
    named = [name for name in request.GET if name.lower().replace("-", "").replace("_", "") == "dryrun"]
    if request.method in ("GET", "HEAD", "OPTIONS") or not named:
        return Risk.NONE
    if named != [DRY_RUN] or len(request.GET.getlist(DRY_RUN)) > 1:
        raise Invalid.at(named[0], "Nothing was done. For a dry run, give dry_run=true once.")
    if not _Query.parse({DRY_RUN: request.GET[DRY_RUN]}).dry_run or path in _OWN_DRY_RUNS:
        return Risk.NONE
    risk = risk_of_api_call(str(request.method), path)
    if not risk:
        raise Invalid.at(DRY_RUN, "This route has no dry run, so nothing was done. Leave it out to make the change.")
    return risk


@transaction.atomic
def dry_run(request: Request, risk: Risk, act: Callable[[], Any]) -> Response:
    """What the real call would refuse, this refuses too."""
    principal = principal_of(request)
    lock_site(principal)
    comparison = Comparison(principal, risk)
    act()
    preview = comparison.preview()
    transaction.set_rollback(True)
    return Response(PreviewSerializer(preview).data)
