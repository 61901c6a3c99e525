from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest

PAGE = 50


def newest_first(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """Template context for one page. Paging by id costs the same on the last page as on the first."""
    before = request.GET.get("before", "")
    if before.isascii() and before.isdigit() and len(before) < 19:
        rows = rows.filter(pk__lt=int(before))
    page = list(rows.order_by("-pk")[: PAGE + 1])
    return {"rows": page[:PAGE], "older": page[PAGE - 1].pk if len(page) > PAGE else None}
