"""Runs a request through Django in one trip to a thread.

Django's own handler starts a thread for each request, and crosses to it and back for each middleware. With views and
middleware that are all synchronous, that costs more than most views do.
"""

import asyncio
import contextvars
import io
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core import signals
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.db import close_old_connections
from django.http import HttpResponse

from core.db.connections import release_connection
from portal.server import memory
from portal.server.large_requests import is_authenticated

# An upload keeps its thread for as long as it lasts. One is started only while all the others are busy.
MOST_THREADS = 2000


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        self.threads = ThreadPoolExecutor(MOST_THREADS, "request")
        self.turns = memory.Turns()
        self.anonymous_turns = memory.Turns()  # so that strangers can hold up nobody who is signed in

    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        with suppress(RequestAborted), closing(await self.read_body(receive)) as body:
            loop, context = asyncio.get_running_loop(), contextvars.copy_context()
            respond = self._respond_in_turn if body.seek(0, os.SEEK_END) > settings.LARGE_BODY else self._respond
            body.seek(0)
            response = await loop.run_in_executor(self.threads, context.run, respond, scope, body)
            await (self._stream(response, receive, send) if response.streaming else self.send_response(response, send))

    def _respond(self, scope: Any, body: Any) -> Any:
        signals.request_started.send(type(self), scope=scope)
        request, refusal = self.create_request(scope, body)
        response: Any = self.get_response(request) if request else refusal
        response.block_size = self.chunk_size  # of a file
        if response.streaming:
            close_old_connections()  # it goes on in a thread of its own
        else:
            response.close()
        return response

    def _respond_in_turn(self, scope: Any, body: Any) -> Any:
        """All that was made of the body is gone before the next turn begins."""
        request, _ = self.create_request(scope, io.BytesIO())
        try:
            turns = self.turns if request and is_authenticated(request) else self.anonymous_turns
        finally:
            release_connection()
        with turns.take():
            try:
                return _bare(self._respond(scope, body))
            finally:
                memory.give_back()

    async def _stream(self, response: Any, receive: Any, send: Any) -> None:
        """Until its end, or until the caller has gone."""
        sending = asyncio.create_task(self.send_response(response, send))
        leaving = asyncio.create_task(receive())
        try:
            await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            sending.cancel()
            try:
                with suppress(asyncio.CancelledError):
                    await sending
            finally:
                await sync_to_async(response.close)()


def _bare(response: Any) -> Any:
    """Only what is sent. A view's response also refers to its request."""
    if response.streaming:
        return response
    bare = HttpResponse(response.content, status=response.status_code)
    bare.headers, bare.cookies = response.headers, response.cookies
    return bare
