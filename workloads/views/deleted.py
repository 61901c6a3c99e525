"""The page of deleted work, to which an email, a Slack message or a bookmark can still lead."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from turnwell.errors import NotFound

View = Callable[..., HttpResponse]


def explains_deletion(model: type[Model], noun: str) -> Callable[[View], View]:
    """For the page of a workload or an experiment. Only those who could have seen it learn that it was deleted."""

    def decorate(view: View) -> View:
        @wraps(view)
        def wrapper(request: HttpRequest, key: str, *args: Any, **kwargs: Any) -> HttpResponse:
            try:
                return view(request, key, *args, **kwargs)
            except NotFound:
                in_reach = model._default_manager.filter(principal_of(request).where(Permission.VIEW, "project"))
                deleted = in_reach.filter(key=key.lower(), deleted_at__isnull=False).first()
                if not deleted:
                    raise
                return render(request, "workloads/deleted.html", {"work": deleted, "noun": noun}, status=404)

        return wrapper

    return decorate
