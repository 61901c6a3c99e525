"""ETags, and updates that are made only `If-Match`.

A tag is a digest of what a reply shows of one thing. Its serializer can name the fields that count, as `editable`, or
those that do not, as `passing`. A field whose name starts with `last_` or ends with `error` never counts.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import Model
from rest_framework import serializers
from rest_framework.request import Request

from core.db import locks
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from turnwell.errors import Stale

METHODS = "PATCH", "DELETE"


def handler_of(view: Any, method: str) -> Any:
    """While the API is being described, a view set's methods are not bound to its actions."""
    actions = getattr(view, "action_map", None)
    return getattr(view, actions.get(method, "") if actions else method, None)


def is_tagged(view: Any, serializer: object) -> bool:
    """Whether it shows one thing, and not a list or some figures."""
    if not isinstance(serializer, serializers.Serializer):
        return False
    return bool(handler_of(view, "patch") or hasattr(serializer, "editable") or {"id", "name"} & set(serializer.fields))


def tag_of(view: Any, response: Any) -> str | None:
    serializer = _serializer_of(response)
    if response.status_code >= 300 or not is_tagged(view, serializer):
        return None
    shown = serializer.data  # without what is shown only once
    names = getattr(serializer, "editable", None) or shown.keys() - {*getattr(serializer, "passing", ())}
    counted = {name: shown[name] for name in names if not (name.startswith("last_") or name.endswith("error"))}
    return f'"{hashlib.sha256(json.dumps(counted, sort_keys=True, default=str).encode()).hexdigest()[:32]}"'


def is_conditional(view: Any) -> bool:
    """Whether a GET of the same address can say what the tag is now."""
    return bool(read := handler_of(view, "get")) and not getattr(read, "calls_out", False)


def if_matching(view: Any, request: Request, act: Callable[[], Any]) -> Any:
    """Nobody changes the thing between the comparison and the end of `act`."""
    # A proxy that compresses replies makes their tags weak.
    wanted = {each.strip().removeprefix("W/") for each in request.headers["If-Match"].split(",")}
    if "*" in wanted:
        return act()

    def unchanged() -> Any:
        response = is_conditional(view) and view.get(request, *view.args, **view.kwargs)
        if not (tag := response and tag_of(view, response)):
            raise Stale("This address has no ETag, so nothing matches. Leave If-Match out.")
        if wanted.isdisjoint((tag, tag.strip('"'))):
            raise Stale("This has changed since you read it. Read it again, and send its new ETag.")
        return _serializer_of(response).instance

    row = unchanged()
    with transaction.atomic():
        if hasattr(view, "lock"):
            view.lock(row)
        else:
            lock_site(principal_of(request))
        if isinstance(row, Model):
            list(type(row)._base_manager.select_for_update(no_key=True).filter(pk=row.pk).values("pk"))
        unchanged()
        return act()


def lock_site(principal: Principal) -> None:
    """What most services take before they change a row. A view whose own take something else has a `lock`.

    It holds up the scheduler, so it is not taken for those who manage nothing, and whom the service will refuse.
    """
    if any(principal.can_somewhere(each) for each in Permission if each not in (Permission.VIEW, Permission.SUBMIT)):
        locks.lock(locks.SITE)


def _serializer_of(response: Any) -> Any:
    return getattr(getattr(response, "data", None), "serializer", None)
