"""Answers a request under /scim/v2/, once its token has been checked."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse
from pydantic import ValidationError
from scim2_models import Error, ResponseParameters, SCIMException

from portal.scim import schemas
from portal.scim.payloads import get_attribute, read_body
from portal.scim.resources import Groups, Resources, Users
from portal.scim.responses import CONTENT_TYPE, scim_error, scim_response
from portal.scim.schemas import Json
from portal.scim.search import search
from tenants.auth.principal import Principal
from tenants.models import Provider
from turnwell.errors import NotFound, quoted

Handlers = dict[str, Callable[[], HttpResponse]]  # by method

_CATALOGUES = {"schemas": schemas.schemas, "resourcetypes": schemas.resource_types}


def respond(request: HttpRequest, principal: Principal, provider: Provider, path: str) -> HttpResponse:
    """`path` is what follows /scim/. The caller turns a `Refusal` into an error."""
    handlers = _route(request, principal, provider, [part for part in path.split("/") if part])
    handler = handlers.get("GET" if request.method == "HEAD" else request.method or "")
    if not handler:
        response = scim_error(405, f"This address takes {', '.join(handlers)}.")
        response["Allow"] = ", ".join(handlers)
        return response
    try:
        with schemas.POLICY:
            return handler()
    except SCIMException as exception:
        error = exception.to_error()
    except ValidationError as exception:
        error = Error.from_validation_errors(exception)[0]
    return scim_error(error.status or 400, (error.detail or "")[:1000], error.scim_type)


def _route(request: HttpRequest, principal: Principal, provider: Provider, parts: list[str]) -> Handlers:
    collections = {"users": Users(principal, provider), "groups": Groups(principal, provider)}
    match [part.lower() for part in parts]:
        case ["v2", "serviceproviderconfig"]:
            return {"GET": lambda: scim_response(schemas.service_provider_config())}
        case ["v2", name] | ["v2", name, _] if name in _CATALOGUES:
            return {"GET": lambda: _describe(_CATALOGUES[name](), parts[2] if len(parts) > 2 else None)}
        case ["v2"]:
            return {"GET": lambda: scim_response(search(list(collections.values()), request.GET.dict()))}
        case ["v2", ".search"]:
            return {"POST": lambda: scim_response(search(list(collections.values()), read_body(request.body)))}
        case ["v2", name, ".search"] if name in collections:
            return {"POST": lambda: scim_response(search([collections[name]], read_body(request.body)))}
        case ["v2", name] if name in collections:
            return {
                "GET": lambda: scim_response(search([collections[name]], request.GET.dict())),
                "POST": lambda: _create(request, collections[name]),
            }
        case ["v2", name, _] if name in collections:
            return _resource_handlers(request, collections[name], parts[2])
        case ["v2", "bulk" | "me"]:
            detail = f"/{parts[1]} is not supported. Use /Users and /Groups."
            return dict.fromkeys(("GET", "POST", "PUT", "PATCH", "DELETE"), lambda: scim_error(501, detail))
    raise NotFound(f"There is nothing at this address. Users are at {schemas.location_of('Users')}.")


def _describe(documents: list[Json], key: str | None) -> HttpResponse:
    if key is None:
        return scim_response(schemas.list_response(documents, len(documents)))
    for document in documents:
        if document["id"].lower() == key.lower():
            return scim_response(document)
    raise NotFound(f"There is no {quoted(key)}. Choose from: {', '.join(document['id'] for document in documents)}.")


def _create(request: HttpRequest, resources: Resources) -> HttpResponse:
    parameters = _response_parameters(request, resources)
    row = resources.create(read_body(request.body))
    response = scim_response(resources.render([row], parameters)[0], 201)
    response["Location"] = resources.location(row)
    return response


def _resource_handlers(request: HttpRequest, resources: Resources, key: str) -> Handlers:
    def show(action: Callable[[], Any]) -> HttpResponse:
        parameters = _response_parameters(request, resources)  # first, so that a bad one changes nothing
        row = action()
        asks_for_attributes = parameters.attributes or parameters.excluded_attributes
        if request.method == "PATCH" and isinstance(resources, Groups) and not asks_for_attributes:
            return _no_content()  # rather than every member, after each one that joins
        return scim_response(resources.render([row], parameters)[0])

    def delete() -> HttpResponse:
        resources.delete(key)
        return _no_content()

    return {
        "GET": lambda: show(lambda: resources.fetch(key)),
        "PUT": lambda: show(lambda: resources.replace(key, read_body(request.body))),
        "PATCH": lambda: show(lambda: resources.patch(key, read_body(request.body))),
        "DELETE": delete,
    }


def _response_parameters(request: HttpRequest, resources: Resources) -> Any:
    query = request.GET.dict()
    fields = {name: get_attribute(query, name) for name in ("attributes", "excludedAttributes")}
    return ResponseParameters[resources.model].model_validate(fields)  # type: ignore[name-defined]


def _no_content() -> HttpResponse:
    return HttpResponse(status=204, content_type=CONTENT_TYPE)
