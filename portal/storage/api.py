"""What takes the room, for scripts. Every size is in bytes."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import filter_parameters, spec_parameters
from core.http.serializers import serializer_response
from tenants.auth.callers import principal_of
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import ScopedSpec
from workloads.selectors.largest_stored import StoredThing
from workloads.selectors.storage_limits import StorageLimit
from workloads.selectors.storage_report import (
    KINDS,
    MAX_PEOPLE,
    MAX_THINGS,
    ChildStorage,
    PersonStorage,
    StorageReport,
    storage_report,
)


class StorageLimitSerializer(serializers.Serializer[StorageLimit]):
    kind = serializers.CharField(source="scope.kind")
    name = serializers.CharField(source="scope.name")
    used = serializers.IntegerField()
    limit = serializers.IntegerField(source="size")
    state = serializers.CharField(help_text="ok, low from 80% on, or full.")
    detail = serializers.CharField(source="status_message")


class ChildStorageSerializer(serializers.Serializer[ChildStorage]):
    kind = serializers.CharField(source="scope.kind")
    name = serializers.CharField(source="scope.name")
    used = serializers.IntegerField()
    limit = serializers.IntegerField(allow_null=True, help_text="Null too if the caller sees only a part of it.")


class PersonStorageSerializer(serializers.Serializer[PersonStorage]):
    name = serializers.CharField()
    used = serializers.IntegerField()


class StoredThingSerializer(serializers.Serializer[StoredThing]):
    kind = serializers.CharField(help_text="volume, home, workload, experiment, array or model.")
    id = serializers.CharField(help_text="A home has its workspace's.")
    name = serializers.CharField()
    within = serializers.CharField(source="scope.label")
    person = serializers.CharField(allow_null=True)
    size = serializers.IntegerField()
    by_kind = serializers.DictField(child=serializers.IntegerField())
    url = serializers.CharField(help_text="The page on which it is deleted.")


class StorageReportSerializer(serializers.Serializer[StorageReport]):
    within = serializers.CharField(source="scope.label")
    used = serializers.IntegerField()
    limit = serializers.IntegerField(source="scope.storage_limit", allow_null=True)
    is_partial = serializers.BooleanField(
        help_text="Whether the caller sees only some of its projects. All figures but `limits` are then of those."
    )
    limits = StorageLimitSerializer(many=True, help_text="All that hold for it, and those inside it that run low.")
    by_kind = serializers.DictField(child=serializers.IntegerField(), help_text=f"For {', '.join(KINDS)}.")
    children = ChildStorageSerializer(many=True)
    own_volumes = serializers.IntegerField(help_text="Those of the site or the department itself.")
    people = PersonStorageSerializer(many=True, help_text=f"The {MAX_PEOPLE} who store most.")
    other_people = serializers.IntegerField()
    shared_volumes = serializers.IntegerField(help_text="Those that belong to no person.")
    largest = StoredThingSerializer(many=True, help_text=f"Up to {MAX_THINGS}.")


class StorageView(BaseAPIView):
    """What the site, a department or a project stores, as far as the caller may see. Every size is in bytes."""

    @extend_schema(
        summary="Get what takes the room", responses=StorageReportSerializer, parameters=[spec_parameters(ScopedSpec)]
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        scope = resolve_scope(principal, ScopedSpec.parse(filter_parameters(request)))
        return serializer_response(StorageReportSerializer(storage_report(principal, scope)))
