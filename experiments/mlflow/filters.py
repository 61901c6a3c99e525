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
_TESTS = {"=": "exact", "!=": "exact", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte", "in": "in", "not in": "in"}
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
_OWN_TAGS = {"mlflow.runName": "name", "turnwell.workload": "workload__key"}


@dataclass(frozen=True)
class Clause:
    kind: str  # metric, param or tag; empty for an attribute
    key: str
    test: str
    value: Any

    def on(self, field: str) -> Q:
        if self.test.endswith("like"):
            ends, core = (self.value.startswith("%"), self.value.endswith("%")), self.value.strip("%")
            if "%" in core:
                raise Invalid.at("filter", "In a pattern, % can stand at the start and at the end only.")
            lookup = ["exact", "startswith", "endswith", "contains"][2 * ends[0] + ends[1]]
            return Q((f"{field}__{'i' * (self.test == 'ilike')}{lookup}", core))
        found = Q((f"{field}__{_TESTS[self.test]}", self.value))
        return ~found if self.test in ("!=", "not in") else found


def clauses_in(text: str) -> Iterator[Clause]:
    position, count, text = 0, 0, text.strip()
    while position < len(text):
        if not (found := _CLAUSE.match(text, position)) or (count := count + 1) > MAX_CLAUSES:
            example = "metrics.loss < 0.1 and params.optimizer = 'adam'"
            raise Invalid.at(
                "filter", f"{quoted(text[position:])} cannot be read. Write up to {MAX_CLAUSES} like {example}."
            )
        test, position = " ".join(found["test"].lower().split()), found.end()
        kind, key = _named(found, "filter")
        yield Clause(kind, key, test, _value(found["value"], test, kind, key))


def name_matches(text: str, name: str) -> bool:
    """For lists that are filtered by name alone. Tags, which they do not have, rule nothing out."""
    for clause in (each for each in clauses_in(text) if (each.kind, each.key) == ("", "name")):
        if clause.test.endswith("like"):
            pattern, own = (clause.value.lower(), name.lower()) if clause.test == "ilike" else (clause.value, name)
            holds = fnmatchcase(own, glob.escape(pattern).replace("%", "*"))
        else:
            holds = _COMPARISONS[clause.test](name, clause.value)
        if not holds:
            return False
    return True


def runs_found(rows: QuerySet[Run], text: str, orderings: list[str]) -> QuerySet[Run]:
    """By the status and the end that a run is shown with, which can be its workload's."""
    by_workload = Q(key=F("workload__key")) | Q(ended_at=None)
    cases = [When(by_workload & Q(workload__state=state), then=Value(status)) for state, status in STATUSES.items()]
    ended = When(by_workload & Q(workload__state__in=list(STATUSES)), then=F("workload__ended_at"))
    rows = rows.alias(shown_status=Case(*cases, default=F("status")), shown_end=Case(ended, default=F("ended_at")))
    return _ordered(_matching(rows, text), orderings)


def _matching(rows: QuerySet[Run], text: str) -> QuerySet[Run]:
    for clause in clauses_in(text):
        if field := _field(clause.kind, clause.key, "filter"):
            rows = rows.filter(clause.on(field))
        else:
            rows = rows.filter(Exists(_values(clause.kind, clause.key).filter(clause.on("value"))))
    return rows


def _ordered(rows: QuerySet[Run], orderings: list[str]) -> QuerySet[Run]:
    """What has no value, or NaN, comes last."""
    order = []
    for text in orderings:
        if not (found := re.fullmatch(rf"\s*{_NAME}(?:\s+(?P<way>asc|desc))?\s*", text, re.IGNORECASE)):
            raise Invalid.at("order_by", f"{quoted(text)} cannot be read. Write it like metrics.loss DESC.")
        kind, key = _named(found, "order_by")
        value = F(field) if (field := _field(kind, key, "order_by")) else Subquery(_values(kind, key).values("value"))
        order.append((value.desc if (found["way"] or "").lower() == "desc" else value.asc)(nulls_last=True))
    return rows.order_by(*order, "-pk")


def _named(found: re.Match[str], where: str) -> tuple[str, str]:
    if (kind := _KINDS.get((found["kind"] or "run").lower().removesuffix("s"))) is None:
        raise Invalid.at(where, f"{quoted(found['kind'])} is not one of metrics, params, tags and attributes.")
    return kind, found["key"].strip('`"')


def _value(text: str, test: str, kind: str, key: str) -> Any:
    is_time = not kind and (key.endswith("_time") or key == "created")
    is_number = kind == "metric" or is_time
    try:
        if is_number and test in _TESTS and not test.endswith("in"):
            return datetime.fromtimestamp(float(text) / 1000, UTC) if is_time else parse_number(text)
        if not is_number and test.endswith("in") and text.startswith("("):
            return [each[1:-1] for each in re.findall(_TEXT, text)]
        if not is_number and not test.endswith("in") and text[0] in "'\"":
            return text[1:-1]
    except (ValueError, OverflowError, OSError):
        pass
    raise Invalid.at("filter", f"{quoted(key)} is compared with {'a number' if is_number else 'text in quotes'}.")


def _field(kind: str, key: str, where: str) -> str | None:
    if not kind and key not in _ATTRIBUTES:
        raise Invalid.at(where, f"{quoted(key)} is not an attribute. Choose from: {', '.join(_ATTRIBUTES)}.")
    return _OWN_TAGS.get(key) if kind == "tag" else None if kind else _ATTRIBUTES[key]


def _values(kind: str, key: str) -> QuerySet[Any]:
    rows = Series.objects.all() if kind == "metric" else Label.objects.filter(kind=kind)
    return rows.filter(run=OuterRef("pk"), key=key)
