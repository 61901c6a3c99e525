"""The routes that rename and delete a department, a project or a pool."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from quotas.services.deleting import DeletionOutcome, delete_or_archive
from quotas.services.renaming import rename
from quotas.specs.renaming import RenameSpec
from tenants.api.base import NamedViewSet


class RenamableViewSet(NamedViewSet):
    # This class has no docstring, since its subclasses would inherit one as their OpenAPI description.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        extend_schema_view(
            rename=extend_schema(summary=f"Rename a {cls.noun}", request=RenameSpec),
            destroy=extend_schema(responses={200: cls.serializer_class, 204: None}),
        )(cls)

    @action(detail=True, methods=["post"])
    def rename(self, request: Request, name: str) -> Response:
        """Its history, running work, volumes and stored files follow."""
        row = rename(self.principal, self.get_object(), RenameSpec.parse(request.data))
        return self.row_response(self.get_queryset().get(pk=row.pk))

    def destroy(self, request: Request, name: str) -> Response:
        """One that has history is archived instead, and the response is then 200."""
        row = self.get_object()
        if delete_or_archive(self.principal, row) is DeletionOutcome.DELETED:
            return Response(status=204)
        return self.row_response(self.get_queryset().get(pk=row.pk))
