from django.http import HttpRequest, HttpResponse

from portal.client.wheel import client_wheel
from portal.middleware.requests import GetResponse


def matching_client(get_response: GetResponse) -> GetResponse:
    """Tells Turnwell's own client which version of it goes with this portal."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if request.headers.get("User-Agent", "").startswith("turnwell/"):
            response["Turnwell-Client"] = client_wheel().version
        return response

    return middleware
