"""The resources that the portal serves, and the documents through which a client discovers them."""

from functools import cache
from typing import Annotated, Any

import scim2_models as scim
from django.conf import settings
from pydantic import Field
from scim2_models import CaseExact, Mutability, Reference, ScimPolicy

from portal.scim.responses import BASE_PATH

Json = dict[str, Any]

MAX_RESULTS = 1000  # on one page

# Entra ID needs the last two. Providers also send whatever further attributes an administrator has mapped.
POLICY = ScimPolicy(
    unknown=ScimPolicy.Unknown.ignore,
    remove_value_as_filter=ScimPolicy.RemoveValue.apply,
    unmatched_path_filter=ScimPolicy.UnmatchedPathFilter.create,
)


class Email(scim.Email):
    # Any text, since the library would refuse internal domains such as corp.local, and rewrite others.
    value: str | None = Field(None, description="An email address.")


class User(scim.User[scim.AnyExtension]):
    """A person."""

    emails: list[Email] | None = Field(None, description="The primary address can name the account.")  # type: ignore[assignment]


class Manager(scim.ComplexAttribute):
    value: Annotated[str | None, CaseExact.true] = Field(None, description="The manager's id.")
    ref: Reference["User"] | None = Field(None, serialization_alias="$ref", validation_alias="$ref")
    display_name: Annotated[str | None, Mutability.read_only] = None


class EnterpriseUser(scim.EnterpriseUser):
    """A person's place in the organisation."""

    manager: Manager | None = Field(None, description="Stored as it is sent.")  # type: ignore[assignment]


class Member(scim.ComplexAttribute):
    value: Annotated[str | None, Mutability.immutable, CaseExact.true] = Field(None, description="A user's id.")
    ref: Annotated[Reference["User"] | None, Mutability.immutable] = Field(
        None, serialization_alias="$ref", validation_alias="$ref"
    )
    type: Annotated[str | None, Mutability.immutable] = Field(None, examples=["User"])
    display: Annotated[str | None, Mutability.read_only] = None


class Group(scim.Group):
    """A group, whose members hold the roles that are granted to it."""

    members: list[Member] | None = Field(None, description="Users. Groups do not nest.")  # type: ignore[assignment]


UserResource: Any = User[EnterpriseUser]
GroupResource: Any = Group


def location_of(path: str) -> str:
    return f"{settings.PUBLIC_URL}{BASE_PATH}/{path}"


def list_response(resources: list[Json], total: int, start_index: int = 1) -> Json:
    return {
        "schemas": [str(scim.ListResponse.__schema__)],
        "totalResults": total,
        "startIndex": start_index,
        "itemsPerPage": len(resources),
        "Resources": resources,
    }


def service_provider_config() -> Json:
    return {
        "schemas": [str(scim.ServiceProviderConfig.__schema__)],
        "patch": {"supported": True},
        "bulk": {"supported": False, "maxOperations": 0, "maxPayloadSize": 0},
        "filter": {"supported": True, "maxResults": MAX_RESULTS},
        "changePassword": {"supported": False},
        "sort": {"supported": False},
        "etag": {"supported": False},
        "authenticationSchemes": [
            {"type": "oauthbearertoken", "name": "Bearer token", "description": "The provider's SCIM token."}
        ],
        "meta": {"resourceType": "ServiceProviderConfig", "location": location_of("ServiceProviderConfig")},
    }


def resource_types() -> list[Json]:
    types = [scim.ResourceType.from_resource(model).model_dump() for model in (UserResource, GroupResource)]
    return _with_meta(types, "ResourceType")


def schemas() -> list[Json]:
    return _with_meta(_schema_documents(), "Schema")


@cache
def _schema_documents() -> list[Json]:
    return [model.to_schema().model_dump() for model in (UserResource, EnterpriseUser, GroupResource)]


def _with_meta(documents: list[Json], kind: str) -> list[Json]:
    return [
        document | {"meta": {"resourceType": kind, "location": location_of(f"{kind}s/{document['id']}")}}
        for document in documents
    ]
