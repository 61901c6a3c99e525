"""Django's ASGI handler, set up for middleware and views that are all synchronous."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import close_old_connections
from django.http import HttpRequest, HttpResponseBase

from portal.server.abandoned_requests import respond_unless_abandoned

MAX_IDLE_THREADS = 32


class SynchronousStackHandler(ASGIHandler):
    """Crosses to the request's thread once, for the middleware and the view together.

    By default Django goes back to the event loop between the middleware and the view, for every `process_view`, and
    to render. That costs more than most views do. It also lets a client's disconnect cancel the middleware after the
    view has committed, so that a form that is sent twice would count twice.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle_threads: list[ThreadPoolExecutor] = []

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        """Gives the request a thread to itself, as Django does, but takes one that an earlier request has left.

        A new thread would have to be started, and to set up its own database wrapper.
        """
        thread = self._idle_threads.pop() if self._idle_threads else ThreadPoolExecutor(1, "request")
        is_idle = False  # After an error or a cancellation, the view may still be running on the thread.
        try:
            async with ThreadSensitiveContext(executor=thread):
                await super().__call__(scope, receive, send)
            is_idle = True
        finally:
            if is_idle and len(self._idle_threads) < MAX_IDLE_THREADS:
                self._idle_threads.append(thread)
            else:
                thread.shutdown(wait=False)

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        caller_gone = threading.Event()
        try:
            return await sync_to_async(respond_unless_abandoned)(self.get_response, request, caller_gone)
        except asyncio.CancelledError:  # Django cancels this task when the caller disconnects.
            caller_gone.set()
            raise

    def get_response(self, request: HttpRequest) -> HttpResponseBase:
        try:
            return super().get_response(request)
        finally:
            close_old_connections()  # a client that reads slowly must not hold one of the pool's few connections
