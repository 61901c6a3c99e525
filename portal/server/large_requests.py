"""Makes large requests take turns, because a body can grow to many times its size in memory while it is parsed."""

import asyncio
import gc
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.core.handlers.asgi import ASGIRequest
from django.db import DatabaseError, connection
from django.http import HttpRequest
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from portal.scim.responses import is_scim_path
from portal.scim.tokens import find_scim_token
from portal.server.malloc import return_free_memory
from tenants.api.authentication import BearerAuthentication
from turnwell.errors import Refusal
from workloads.lifecycle.attempt_tokens import attempt_for_token, has_attempt_token

MAX_TURN_SECONDS = 10  # so that one slow request cannot shut out the others


class TurnQueue:
    """Lets requests in one at a time. A turn that lasts too long lets exactly one more request in beside it."""

    def __init__(self) -> None:
        self._semaphore = asyncio.Semaphore(1)

    @asynccontextmanager
    async def take_turn(self) -> AsyncIterator[None]:
        await self._semaphore.acquire()
        is_released = False

        def release() -> None:
            nonlocal is_released
            if not is_released:
                is_released = True
                self._semaphore.release()

        timer = asyncio.get_running_loop().call_later(MAX_TURN_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            gc.collect()  # a request is in a reference cycle, and must be freed before the next one is parsed
            return_free_memory()
            release()


# Anonymous callers have a queue of their own, so that they cannot delay anybody who is signed in.
SIGNED_IN_QUEUE = TurnQueue()
ANONYMOUS_QUEUE = TurnQueue()


async def queue_for(scope: dict[str, Any]) -> TurnQueue:
    """Chooses by the headers alone. The view still decides whether to serve the request."""
    # This does not use the request's own thread, so that a waiting request holds no thread.
    is_signed_in = await asyncio.to_thread(_is_signed_in, scope)
    return SIGNED_IN_QUEUE if is_signed_in else ANONYMOUS_QUEUE


def _is_signed_in(scope: dict[str, Any]) -> bool:
    try:
        return _authenticate(ASGIRequest(scope, io.BytesIO()))
    except (Refusal, APIException, DatabaseError, UnicodeDecodeError):
        return False
    finally:
        connection.close()


def _authenticate(request: HttpRequest) -> bool:
    authorization = request.headers.get("Authorization", "")
    if has_attempt_token(request.path, authorization):
        return attempt_for_token(authorization.removeprefix("Bearer ")) is not None
    if request.path.startswith("/api/"):
        BearerAuthentication().authenticate(Request(request))
        return True
    if is_scim_path(request.path):
        return find_scim_token(request) is not None
    session_engine = import_module(settings.SESSION_ENGINE)
    request.session = session_engine.SessionStore(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
    return auth.get_user(request).is_authenticated
