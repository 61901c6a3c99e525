from typing import Any

from rest_framework import serializers


def instances_of(serializer: serializers.Serializer[Any]) -> Any:
    """The rows of the list that it is showing, or else its one row. What they all need can then be read at once."""
    is_listing = isinstance(serializer.parent, serializers.ListSerializer)
    return serializer.parent.instance if is_listing else [serializer.instance]
