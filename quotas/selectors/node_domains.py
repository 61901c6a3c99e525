"""Reads the labels that place nodes in a pool's topology."""

from collections.abc import Sequence

from django.db.models import QuerySet
from django.db.models.fields.json import KeyTextTransform

from quotas.models import Node


def domains_by_node(nodes: QuerySet[Node], levels: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """By node name, its label for each level, or an empty one. Without levels it makes no query."""
    if not levels:
        return {}
    rows = nodes.values_list("name", *[KeyTextTransform(level, "labels") for level in levels])
    return {name: tuple(label or "" for label in labels) for name, *labels in rows}
