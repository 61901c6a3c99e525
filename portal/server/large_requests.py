"""Tells from its headers alone whether a large request comes from somebody who is signed in."""

from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.db import DatabaseError
from django.http import HttpRequest
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from tenants.api.authentication import BearerAuthentication
from turnwell.errors import Refusal
from workloads.lifecycle.tracking import attempt_with, is_report


def is_authenticated(request: HttpRequest) -> bool:
    """This only chooses the line in which the request waits. Its view still decides whether to serve it."""
    authorization = request.headers.get("Authorization", "")
    try:
        if is_report(request.path, authorization):
            return attempt_with(authorization.removeprefix("Bearer ")) is not None
        if request.path.startswith("/api/"):
            BearerAuthentication().authenticate(Request(request))
            return True
        sessions = import_module(settings.SESSION_ENGINE)
        request.session = sessions.SessionStore(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
        return auth.get_user(request).is_authenticated
    except (Refusal, APIException, DatabaseError):
        return False
