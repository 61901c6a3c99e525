"""Finds workloads by name, without reading all of a large site's."""

import re

from django.db.models import Exists, OuterRef
from django.db.models.functions import Lower

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.labels import normalize_value
from workloads.models import Workload
from workloads.models.labels import LabelPair, labelled

RECENT_WORKLOADS = 5000  # the newest of the site, which are read one by one
_MAX_OLDER_MATCHES = 1000  # that are read to choose the newest of them
_TRIGRAM = re.compile(r"[^\W_]{3}")  # the index of names serves only a text that has one


def finds_older_workloads(text: str) -> bool:
    """Whether the text is found within the names of workloads before the recent ones."""
    return bool(_TRIGRAM.search(text))


def find_workloads(principal: Principal, text: str, limit: int) -> list[Workload]:
    """Those with exactly this name come first, and then the newest that have it in theirs.

    After those come the ones that have it as a label, KEY=VALUE, or among the recent ones as a label's value.

    One query in the order of ids would pass every newer row on its way to an old match. So only the recent rows are
    read in order, and older ones come from the trigram index.
    """
    visible = Workload.objects.without_tasks().filter(deleted_at=None)
    if not principal.can_everywhere(Permission.VIEW):
        # This is `visible_to` with the projects' ids, so that the query planner knows how many rows to expect.
        visible = visible.filter(
            project__in=list(Scope.objects.allowing(principal, Permission.VIEW).values_list("pk", flat=True))
        )
    ids = visible.order_by("-pk").values_list("pk", flat=True)
    found = list(ids.alias(folded=Lower("name")).filter(folded=text.lower())[:limit])
    matching = ids.filter(name__icontains=text).exclude(pk__in=found)
    newest_id = Workload.objects.order_by("-pk").values_list("pk", flat=True).first() or 0
    last_older_id = newest_id - RECENT_WORKLOADS
    if len(found) < limit:
        found += matching.filter(pk__gt=last_older_id)[: limit - len(found)]
    if len(found) < limit and last_older_id > 0 and finds_older_workloads(text):
        older = matching.filter(pk__lte=last_older_id).order_by()[:_MAX_OLDER_MATCHES]
        found += sorted(older, reverse=True)[: limit - len(found)]
    if len(found) < limit:
        if "=" in text.strip("= "):
            with_label = ids.filter(labelled(text, any_case=True))
        else:
            pairs = LabelPair.objects.filter(label_set=OuterRef("label_set"), value__iexact=normalize_value(text))
            with_label = ids.filter(Exists(pairs), pk__gt=last_older_id)
        found += with_label.exclude(pk__in=found)[: limit - len(found)]
    rows = Workload.objects.visible_to(principal).select_related("project", "requester")
    by_id = rows.only("key", "name", "state", "project__name", "requester__name").in_bulk(found)
    return [by_id[pk] for pk in found if pk in by_id]
