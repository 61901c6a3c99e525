"""MLflow's filters and orderings, such as `metrics.loss < 0.1 and params.optimizer = 'adam'`."""

import glob
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Subquery, Value, When

from experiments.models import Label, Series
from turnwell.errors import Invalid, quoted
from turnwell.schema import parse_number
from workloads.models import Run
from workloads.specs.states import State

STATUSES: dict[str, str] = {
    State.SUCCEEDED: "FINISHED",
    State.FAILED: "FAILED",
    State.CANCELLED: "KILLED",
    State.REJECTED: "KILLED",
}
MAX_CLAUSES = 20

_NAME = r"""(?:(?P<kind>[a-z]+)\.)?(?P<key>`[^`]+`|"[^"]+"|[\w./-]+)"""
_TEXT = r"""'[^']*'|"[^"]*\""""
_CLAUSE = re.compile(
    rf"""\s*{_NAME}\s*(?P<test>!=|<=|>=|[=<>]|(?:i?like|in|not\s+in)\b)\s*"""
    rf"""(?P<value>{_TEXT}|\([^)]*\)|[-+.\de]+)\s*(?:and\s|$)""",
    re.IGNORECASE,
)
_KINDS = {
    "metric": "metric",
    "param": "param",
    "parameter": "param",
    "tag": "tag",
    "attribute": "",
    "attr": "",
    "run": "",
}
_LOOKUPS = {"=": "exact", "!=": "exact", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte", "in": "in", "not in": "in"}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda name, names: name in names,
    "not in": lambda name, names: name not in names,
}
_ATTRIBUTES = {
    "run_id": "key",
    "run_name": "name",
    "status": "shown_status",
    "user_id": "workload__requester__name",
    "start_time": "created_at",
    "created": "created_at",
    "end_time": "shown_end",
}
_BUILT_IN_TAGS = {"mlflow.runName": "name", "turnwell.workload": "workload__key"}


@dataclass(frozen=True)
class Clause:
    kind: str  # metric, param or tag; empty for an attribute
    key: str
    test: str  # the operator, in lower case
    value: Any

    def condition(self, field: str) -> Q:
        if not self.test.endswith("like"):
            condition = Q((f"{field}__{_LOOKUPS[self.test]}", self.value))
            return ~condition if self.test in ("!=", "not in") else condition
        text = self.value.strip("%")
        if "%" in text:
            raise Invalid.at("filter", "In a pattern, % can stand at the start and at the end only.")
        if self.value.startswith("%"):
            lookup = "contains" if self.value.endswith("%") else "endswith"
        else:
            lookup = "startswith" if self.value.endswith("%") else "exact"
        case_prefix = "i" if self.test == "ilike" else ""
        return Q((f"{field}__{case_prefix}{lookup}", text))


def parse_clauses(text: str) -> Iterator[Clause]:
    text = text.strip()
    position = 0
    count = 0
    while position < len(text):
        match = _CLAUSE.match(text, position)
        count += 1
        if not match or count > MAX_CLAUSES:
            advice = f"Write up to {MAX_CLAUSES} clauses like metrics.loss < 0.1 and params.optimizer = 'adam'."
            raise Invalid.at("filter", f"{quoted(text[position:])} cannot be read. {advice}")
        position = match.end()
        test = " ".join(match["test"].lower().split())
        kind, key = _kind_and_key(match, "filter")
        yield Clause(kind, key, test, _parse_value(match["value"], test, kind, key))


def name_matches(text: str, name: str) -> bool:
    """Applies a filter to a list that is filtered by name alone. Other clauses, such as those on tags, are ignored."""
    for clause in parse_clauses(text):
        if clause.kind or clause.key != "name":
            continue
        if clause.test == "ilike":
            holds = _is_like(name.lower(), clause.value.lower())
        elif clause.test == "like":
            holds = _is_like(name, clause.value)
        else:
            holds = _COMPARISONS[clause.test](name, clause.value)
        if not holds:
            return False
    return True


def _is_like(name: str, pattern: str) -> bool:
    return fnmatchcase(name, glob.escape(pattern).replace("%", "*"))


def search_runs(rows: QuerySet[Run], text: str, orderings: list[str]) -> QuerySet[Run]:
    """Filters and orders by the status and the end time that a run is shown with, which can be its workload's."""
    by_workload = Q(key=F("workload__key")) | Q(ended_at=None)
    cases = [When(by_workload & Q(workload__state=state), then=Value(status)) for state, status in STATUSES.items()]
    ended = When(by_workload & Q(workload__state__in=list(STATUSES)), then=F("workload__ended_at"))
    rows = rows.alias(shown_status=Case(*cases, default=F("status")), shown_end=Case(ended, default=F("ended_at")))
    return _order_runs(_filter_runs(rows, text), orderings)


def _filter_runs(rows: QuerySet[Run], text: str) -> QuerySet[Run]:
    for clause in parse_clauses(text):
        field = _run_field(clause.kind, clause.key, "filter")
        if field:
            rows = rows.filter(clause.condition(field))
        else:
            rows = rows.filter(Exists(_rows_of_run(clause.kind, clause.key).filter(clause.condition("value"))))
    return rows


def _order_runs(rows: QuerySet[Run], orderings: list[str]) -> QuerySet[Run]:
    """Runs without a value, or with NaN, come last."""
    order = []
    for text in orderings:
        match = re.fullmatch(rf"\s*{_NAME}(?:\s+(?P<direction>asc|desc))?\s*", text, re.IGNORECASE)
        if not match:
            raise Invalid.at("order_by", f"{quoted(text)} cannot be read. Write it like metrics.loss DESC.")
        kind, key = _kind_and_key(match, "order_by")
        field = _run_field(kind, key, "order_by")
        value = F(field) if field else Subquery(_rows_of_run(kind, key).values("value"))
        is_descending = (match["direction"] or "").lower() == "desc"
        order.append(value.desc(nulls_last=True) if is_descending else value.asc(nulls_last=True))
    return rows.order_by(*order, "-pk")


def _kind_and_key(match: re.Match[str], parameter: str) -> tuple[str, str]:
    kind = _KINDS.get((match["kind"] or "run").lower().removesuffix("s"))
    if kind is None:
        raise Invalid.at(parameter, f"{quoted(match['kind'])} is not one of metrics, params, tags and attributes.")
    return kind, match["key"].strip('`"')


def _parse_value(text: str, test: str, kind: str, key: str) -> Any:
    is_time = not kind and (key.endswith("_time") or key == "created")
    is_number = kind == "metric" or is_time
    try:
        if is_number and test in _LOOKUPS and not test.endswith("in"):
            return datetime.fromtimestamp(float(text) / 1000, UTC) if is_time else parse_number(text)
        if not is_number and test.endswith("in") and text.startswith("("):
            return [item[1:-1] for item in re.findall(_TEXT, text)]
        if not is_number and not test.endswith("in") and text[0] in "'\"":
            return text[1:-1]
    except (ValueError, OverflowError, OSError):
        pass
    raise Invalid.at("filter", f"{quoted(key)} is compared with {'a number' if is_number else 'text in quotes'}.")


def _run_field(kind: str, key: str, parameter: str) -> str | None:
    """The field of `Run` that holds the value, or None if a metric or a label holds it."""
    if kind:
        return _BUILT_IN_TAGS.get(key) if kind == "tag" else None
    if key not in _ATTRIBUTES:
        raise Invalid.at(parameter, f"{quoted(key)} is not an attribute. Choose from: {', '.join(_ATTRIBUTES)}.")
    return _ATTRIBUTES[key]


def _rows_of_run(kind: str, key: str) -> QuerySet[Any]:
    rows = Series.objects.all() if kind == "metric" else Label.objects.filter(kind=kind)
    return rows.filter(run=OuterRef("pk"), key=key)
