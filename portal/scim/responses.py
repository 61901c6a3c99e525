"""SCIM's media type and error format. The middleware uses these too, so that every error under /scim/ has it."""

from typing import Any

from django.http import JsonResponse

CONTENT_TYPE = "application/scim+json"
BASE_PATH = "/scim/v2"


def is_scim_path(path: str) -> bool:
    return path == "/scim" or path.startswith("/scim/")


def scim_response(body: dict[str, Any], status: int = 200) -> JsonResponse:
    return JsonResponse(body, status=status, content_type=CONTENT_TYPE, headers={"Cache-Control": "private, no-store"})


def scim_error(status: int, detail: str, scim_type: str | None = None) -> JsonResponse:
    body = {"schemas": ["urn:ietf:params:scim:api:messages:2.0:Error"], "status": str(status), "detail": detail}
    if scim_type:
        body["scimType"] = scim_type
    response = scim_response(body, status)
    if status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response
