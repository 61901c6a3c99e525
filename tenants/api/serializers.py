"""Base serializers for rows that have a scope, and for credentials that record who made them."""

from typing import Any

from rest_framework import serializers


class ScopedSerializer(serializers.Serializer[Any]):
    """Says where a row with a `scope` belongs. With neither a project nor a department, that is the site."""

    project = serializers.SerializerMethodField()
    department = serializers.SerializerMethodField()

    def get_project(self, row: Any) -> str | None:
        return row.scope and row.scope.name_if("project")

    def get_department(self, row: Any) -> str | None:
        return row.scope and row.scope.name_if("department")


class OriginSerializer(serializers.Serializer[Any]):
    made_by = serializers.CharField(
        source="made_by.name", allow_null=True, help_text="Who made it. For a webhook, who last set its address."
    )
    made_with = serializers.CharField(
        help_text="The token or session with which it was made. Empty if that is not recorded."
    )
