"""The API's views of things that are named within their project or department."""

from functools import partial
from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.base import NamedResource
from tenants.services.saving import Saving


class OwnedResource(NamedResource):
    # Its address takes NAME or OWNER.NAME, and its `save` takes the `row` that the address has picked.

    lookup_value_regex = "[^/]+"

    def partial_update(self, request: Request, name: str) -> Response:
        row = self.get_object()
        save: Any = type(self).save
        return self.saved(partial(save, row=row), self.changes_to(row), Saving.UPDATE)
