"""Lists resources. The filters that providers send become SQL, and the library evaluates any other."""

import re
from collections.abc import Sequence
from typing import Any

from django.db.models import Q, QuerySet
from scim2_models import InvalidFilterException, ScimFilter, SearchRequest
from scim2_models.path import CompareOperator, Comparison, FilterNode, LogicalExpr, LogicalOperator, ValuePath

from portal.scim.payloads import get_attribute
from portal.scim.resources import Resources
from portal.scim.schemas import MAX_RESULTS, EnterpriseUser, Json, list_response

MAX_FILTER_LENGTH = 2000
_PARAMETERS = "filter", "startIndex", "count", "attributes", "excludedAttributes"


def search(collections: Sequence[Resources], query: Json) -> Json:
    """One page of the collections, taken one after the other, each in the order of creation."""
    request = _parse_request(collections, query)
    start_index = request.start_index or 1
    skip = start_index - 1
    room = MAX_RESULTS if request.count is None else min(request.count, MAX_RESULTS)
    total = 0
    documents: list[Json] = []
    for resources in collections:
        rows = _matching_rows(resources, request.filter)
        count = len(rows) if isinstance(rows, list) else rows.count()
        if skip < count:
            documents += resources.render(list(rows[skip : skip + room - len(documents)]), request)
        skip = max(skip - count, 0)
        total += count
    return list_response(documents, total, start_index)


def _parse_request(collections: Sequence[Resources], query: Json) -> Any:
    fields = {name: get_attribute(query, name) for name in _PARAMETERS}
    text = fields["filter"]
    if isinstance(text, str):
        if len(text) > MAX_FILTER_LENGTH:
            raise InvalidFilterException(detail=f"A filter can be {MAX_FILTER_LENGTH:,} characters long.")
        if re.search(r"\\u(0000|d[89a-f])", text, re.IGNORECASE):
            raise InvalidFilterException(detail="A filter cannot hold an escaped NUL or surrogate. Send it as UTF-8.")
        # Entra ID asks for a user's manager without naming the extension.
        fields["filter"] = text.replace('" and manager eq "', f'" and {EnterpriseUser.__schema__}:manager.value eq "')
    models = collections[0].model
    for resources in collections[1:]:
        models |= resources.model
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return SearchRequest[models].model_validate(given)  # type: ignore[valid-type]


def _matching_rows(resources: Resources, scim_filter: Any) -> QuerySet[Any] | list[Any]:
    rows = resources.rows().order_by("pk")
    if not scim_filter:
        return rows
    condition, is_exact = _translate(resources, scim_filter.ast)
    rows = rows.filter(condition)
    if is_exact:
        return rows
    candidates = list(rows)
    references = resources.references_of(candidates) if resources.references in scim_filter.lower() else {}
    bound_filter = ScimFilter[resources.model](str(scim_filter))  # type: ignore[name-defined]
    return [row for row in candidates if bound_filter.match(resources.to_model(row, references.get(row.pk)))]


def _translate(resources: Resources, node: FilterNode, prefix: str = "") -> tuple[Q, bool]:
    """A condition that selects at least the matching rows, and whether it selects no others."""
    if isinstance(node, ValuePath):
        condition, is_exact = _translate(resources, node.val_filter, f"{node.attr_path}.")
        return condition, is_exact and isinstance(node.val_filter, Comparison)
    if isinstance(node, LogicalExpr):
        conditions, exactness = zip(*(_translate(resources, term, prefix) for term in node.terms), strict=True)
        if node.op is LogicalOperator.and_:
            return Q(*conditions), all(exactness)
        return (Q(*conditions, _connector=Q.OR), all(exactness)) if all(conditions) else (Q(), False)
    if not isinstance(node, Comparison) or node.op is not CompareOperator.eq or not isinstance(node.value, str):
        return Q(), False
    attribute = f"{prefix}{node.attr_path}".lower().removeprefix(f"{resources.model.__schema__}:".lower())
    common = {"id": Q(key=node.value), "externalid": Q(external_id=node.value) & ~Q(external_id="")}
    exact = common.get(attribute) or resources.where_equal(attribute, node.value)
    return (exact, True) if exact else (resources.where_possibly_equal(attribute, node.value), False)
