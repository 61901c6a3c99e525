"""Tells Turnwell's own client which version of it matches this portal."""

from django.http import HttpRequest, HttpResponse

from portal.client.wheel import client_wheel
from portal.middleware.requests import GetResponse


def add_client_version(get_response: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if request.headers.get("User-Agent", "").startswith("turnwell/"):
            response["Turnwell-Client"] = client_wheel().version
        return response

    return middleware
