"""Django's ASGI handler, set up for middleware and views that are all synchronous."""

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import close_old_connections
from django.http import HttpRequest, HttpResponseBase


class SynchronousStackHandler(ASGIHandler):
    """Crosses to the request's thread once, for the middleware and the view together.

    By default Django goes back to the event loop between the middleware and the view, for every `process_view`, and
    to render. That costs more than most views do. It also lets a client's disconnect cancel the middleware after the
    view has committed, so that a form that is sent twice would count twice.
    """

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)

    def get_response(self, request: HttpRequest) -> HttpResponseBase:
        try:
            return super().get_response(request)
        finally:
            close_old_connections()  # a client that reads slowly must not hold one of the pool's few connections
