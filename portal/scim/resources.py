"""Users and groups as SCIM resources: what each method does, and how a stored row is shown."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Q, QuerySet
from scim2_models import Context, ResponseParameters

from portal.scim import groups, users
from portal.scim.groups import GroupState
from portal.scim.members import is_on_members, member_keys, patch_members
from portal.scim.payloads import apply_operations, get_attribute, parse_operations, parse_resource
from portal.scim.schemas import GroupResource, Json, UserResource, location_of
from tenants.auth.principal import Principal
from tenants.models import Provider, ScimGroup

_MEMBERSHIPS = ScimGroup.members.through


class Resources(ABC):
    """One provider's resources of one type."""

    model: Any
    type_name: str
    references: str  # the attribute that lists resources of the other type

    def __init__(self, principal: Principal, provider: Provider) -> None:
        self.principal = principal
        self.provider = provider

    @abstractmethod
    def rows(self) -> QuerySet[Any]: ...

    @abstractmethod
    def fetch(self, key: str) -> Any: ...

    @abstractmethod
    def create(self, body: Json) -> Any: ...

    @abstractmethod
    def replace(self, key: str, body: Json) -> Any: ...

    @abstractmethod
    def patch(self, key: str, body: Json) -> Any: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def document_of(self, row: Any) -> Json: ...

    @abstractmethod
    def references_of(self, rows: Sequence[Any]) -> dict[int, list[Json]]:
        """By the row's id."""

    @abstractmethod
    def where_equal(self, attribute: str, value: str) -> Q | None:
        """Selects exactly the rows in which the attribute, in lower case, has this value. None if SQL cannot."""

    def where_possibly_equal(self, attribute: str, value: str) -> Q:
        """Selects at least those rows."""
        return Q()

    def location(self, row: Any) -> str:
        return location_of(f"{self.type_name}s/{row.key}")

    def to_model(self, row: Any, references: list[Json] | None) -> Any:
        meta = {
            "resourceType": self.type_name,
            "created": row.created_at,
            "lastModified": row.modified_at,
            "location": self.location(row),
        }
        return self.model.model_validate(
            self.document_of(row) | {"id": row.key, "meta": meta, self.references: references}
        )

    def render(self, rows: Sequence[Any], parameters: ResponseParameters[Any]) -> list[Json]:
        """A group's thousands of members bypass the library. One example shows which of their fields were asked for."""
        example = [_reference("User", "id", "name") | {"type": "User"}]
        documents = [
            self.to_model(row, example).model_dump(
                scim_ctx=Context.RESOURCE_QUERY_RESPONSE, response_parameters=parameters
            )
            for row in rows
        ]
        if documents and self.references in documents[0]:
            fields = documents[0][self.references][0].keys()
            references = self.references_of(rows)
            for row, document in zip(rows, documents, strict=True):
                document[self.references] = [{name: item[name] for name in fields} for item in references[row.pk]]
        return documents


class Users(Resources):
    model = UserResource
    type_name = "User"
    references = "groups"

    def rows(self) -> QuerySet[Any]:
        return users.users_of(self.provider)

    def fetch(self, key: str) -> Any:
        return users.fetch_user(self.provider, key)

    def create(self, body: Json) -> Any:
        return users.create_user(self.principal, self.provider, parse_resource(self.model, body))

    def replace(self, key: str, body: Json) -> Any:
        def change(stored: Json) -> Json:
            kept = {"active": stored["active"]} if "active" in stored else {}
            return kept | parse_resource(self.model, body)

        return users.change_user(self.principal, self.provider, key, change)

    def patch(self, key: str, body: Json) -> Any:
        def change(stored: Json) -> Json:
            return apply_operations(self.model, stored, parse_operations(body))

        return users.change_user(self.principal, self.provider, key, change)

    def delete(self, key: str) -> None:
        users.delete_user(self.principal, self.provider, key)

    def document_of(self, row: Any) -> Json:
        return row.document

    def references_of(self, rows: Sequence[Any]) -> dict[int, list[Json]]:
        memberships = _MEMBERSHIPS.objects.filter(scimuser__in=rows).order_by("pk")
        return _references(memberships.values_list("scimuser", "scimgroup__key", "scimgroup__name"), "Group", "direct")

    def where_equal(self, attribute: str, value: str) -> Q | None:
        return Q(folded_name=value.lower()) if attribute == "username" else None

    def where_possibly_equal(self, attribute: str, value: str) -> Q:
        is_stored_unescaped = value.isascii() and value.isprintable() and not set(value) & {'"', "\\"}
        is_email = attribute in ("emails", "emails.value")
        return Q(document__emails__icontains=value) if is_email and is_stored_unescaped else Q()


class Groups(Resources):
    model = GroupResource
    type_name = "Group"
    references = "members"

    def rows(self) -> QuerySet[Any]:
        return groups.groups_of(self.provider)

    def fetch(self, key: str) -> Any:
        return groups.fetch_group(self.provider, key)

    def create(self, body: Json) -> Any:
        return groups.create_group(self.principal, self.provider, self._parse(body))

    def replace(self, key: str, body: Json) -> Any:
        return groups.change_group(self.principal, self.provider, key, lambda _: self._parse(body))

    def patch(self, key: str, body: Json) -> Any:
        def change(state: GroupState) -> GroupState:
            operations = parse_operations(body)
            on_members = [operation for operation in operations if is_on_members(operation)]
            others = [operation for operation in operations if not is_on_members(operation)]
            document = apply_operations(self.model, state.document, others)
            return GroupState(document, patch_members(state.member_keys, on_members))

        return groups.change_group(self.principal, self.provider, key, change)

    def delete(self, key: str) -> None:
        groups.delete_group(self.principal, self.provider, key)

    def document_of(self, row: Any) -> Json:
        return groups.document_of(row)

    def references_of(self, rows: Sequence[Any]) -> dict[int, list[Json]]:
        memberships = _MEMBERSHIPS.objects.filter(scimgroup__in=rows).order_by("pk")
        return _references(memberships.values_list("scimgroup", "scimuser__key", "scimuser__name"), "User", "User")

    def where_equal(self, attribute: str, value: str) -> Q | None:
        if attribute in ("members", "members.value"):
            return Q(pk__in=_MEMBERSHIPS.objects.filter(scimuser__key=value).values("scimgroup"))
        return Q(folded_name=value.lower()) if attribute == "displayname" else None

    def _parse(self, body: Json) -> GroupState:
        attributes = {key: value for key, value in body.items() if key.lower() != "members"}
        return GroupState(parse_resource(self.model, attributes), member_keys(get_attribute(body, "members")))


def _references(rows: Iterable[tuple[int, str, str]], type_name: str, label: str) -> dict[int, list[Json]]:
    references = defaultdict(list)
    for owner_id, key, name in rows:
        references[owner_id].append(_reference(type_name, key, name) | {"type": label})
    return references


def _reference(type_name: str, key: str, name: str) -> Json:
    return {"value": key, "$ref": location_of(f"{type_name}s/{key}"), "display": name}
