"""ETags, and updates that are made only `If-Match`.

An ETag is a digest of the fields that a response shows of one resource. The serializer can name the fields that count
in `etag_fields`, or those that do not in `etag_ignored_fields`. A field whose name starts with `last_` or ends with
`error` never counts.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import Model
from django.http import HttpResponseBase
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from core.db import locks
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from turnwell.errors import Stale

CONDITIONAL_METHODS = ("PATCH", "DELETE")
_MANAGING_PERMISSIONS = frozenset(Permission) - {Permission.VIEW, Permission.SUBMIT}


def handler_of(view: APIView, method: str) -> Any:
    """Also works while the OpenAPI document is generated, when a view set's methods are not bound to its actions."""
    actions = getattr(view, "action_map", None)
    return getattr(view, actions.get(method, "") if actions else method, None)


def has_etag(view: APIView, serializer: object) -> bool:
    """Whether the serializer shows one resource, and not a list or some figures."""
    if not isinstance(serializer, serializers.Serializer):
        return False
    if handler_of(view, "patch") or hasattr(serializer, "etag_fields"):
        return True
    return "id" in serializer.fields or "name" in serializer.fields


def etag_of(view: APIView, response: HttpResponseBase) -> str | None:
    serializer = _serializer_of(response)
    if response.status_code >= 300 or not has_etag(view, serializer):
        return None
    data = serializer.data  # unlike the response's data, this lacks what is shown only once
    names = getattr(serializer, "etag_fields", None)
    if not names:
        names = data.keys() - set(getattr(serializer, "etag_ignored_fields", ()))
    counted = {name: data[name] for name in names if not (name.startswith("last_") or name.endswith("error"))}
    digest = hashlib.sha256(json.dumps(counted, sort_keys=True, default=str).encode()).hexdigest()
    return f'"{digest[:32]}"'


def is_conditional(view: APIView) -> bool:
    """Whether a GET of the same URL can give the current ETag."""
    get = handler_of(view, "get")
    return bool(get) and not getattr(get, "calls_out", False)


def run_if_matching(view: Any, request: Request, handle: Callable[[], Any]) -> Any:
    """Calls `handle` if the resource matches `If-Match`, under locks that keep others from changing it meanwhile."""
    # A proxy that compresses responses makes their ETags weak.
    accepted = {etag.strip().removeprefix("W/") for etag in request.headers["If-Match"].split(",")}
    if "*" in accepted:
        return handle()

    def read_if_unchanged() -> object:
        response = is_conditional(view) and view.get(request, *view.args, **view.kwargs)
        etag = response and etag_of(view, response)
        if not etag:
            raise Stale("This address has no ETag, so nothing matches. Leave If-Match out.")
        if accepted.isdisjoint((etag, etag.strip('"'))):
            raise Stale("This has changed since you read it. Read it again, and send its new ETag.")
        return _serializer_of(response).instance

    row = read_if_unchanged()
    with transaction.atomic():
        if hasattr(view, "lock"):
            view.lock(row)
        else:
            lock_site(principal_of(request))
        if isinstance(row, Model):
            list(type(row)._base_manager.select_for_update(no_key=True).filter(pk=row.pk).values("pk"))
        read_if_unchanged()
        return handle()


def lock_site(principal: Principal) -> None:
    """Takes the lock that most services take before changing a row. A view whose services take another has a `lock`.

    The site's lock holds up the scheduler, so it is not taken for a caller who manages nothing and will be refused.
    """
    if any(principal.can_somewhere(permission) for permission in _MANAGING_PERMISSIONS):
        locks.lock(locks.SITE)


def _serializer_of(response: object) -> Any:
    return getattr(getattr(response, "data", None), "serializer", None)
