"""Turns groups of attempts into a report's rows: names their keys, and merges those that get the same names."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.models.scopes import lineage_of
from workloads.accounting.reports.dimensions import label_key_of
from workloads.accounting.reports.figures import Figures
from workloads.accounting.reports.readers import UsageReader
from workloads.accounting.reports.sums import UsageGroup
from workloads.models import Workload

_MAX_IDS_IN_QUERY = 100


class Cell(NamedTuple):
    """What a row is in one dimension."""

    value: str | None  # a name, a workload's id or a label's value. None for work without that label
    name: str  # the same, for people
    workload_name: str | None = None  # only if the reader may see the workload today
    own_projects: bool = False  # a department's row that leaves out the departments inside it
    is_part: bool = False  # a department's row that sums less than a report on that department would


class ReportRow(NamedTuple):
    cells: tuple[Cell, ...]
    figures: Figures
    keys: Collection[tuple[Any, ...]]  # of the groups that the row sums

    @property
    def name(self) -> str:
        return " / ".join([cell.name for cell in self.cells])

    @property
    def own_projects(self) -> bool:
        return any(cell.own_projects for cell in self.cells)


def currency_of(groups: Sequence[UsageGroup], todays_currency: str) -> str:
    """That of the latest priced attempt."""
    priced = [(group.last_priced_at, group.currency or todays_currency) for group in groups if group.last_priced_at]
    return max(priced)[1] if priced else todays_currency


def figures_in(currency: str, group: UsageGroup, todays_currency: str) -> Figures:
    """A cost in any other currency is kept apart."""
    own_currency = group.currency or todays_currency
    if own_currency == currency or not group.figures.cost:
        return group.figures
    return group.figures._replace(cost=0.0, other_costs={own_currency: group.figures.cost})


def merge_rows(
    figures: Sequence[tuple[tuple[Any, ...], Figures]], cells: Sequence[Mapping[Any, Cell]]
) -> list[ReportRow]:
    """`figures` come with their keys, and `cells` has a mapping for each dimension. The largest row comes first."""
    keys = [key for key, _ in figures]
    columns = [[named[key[index]] for key in keys] for index, named in enumerate(cells)]
    parts_by_cells = defaultdict(list)
    for row_cells, part in zip(zip(*columns, strict=True), figures, strict=True):
        parts_by_cells[row_cells].append(part)
    rows = []
    for row_cells, parts in parts_by_cells.items():
        if len(parts) == 1:  # as nearly all are, in a report with many rows
            [(key, part_figures)] = parts
            rows.append(ReportRow(row_cells, part_figures, (key,)))
        else:
            own_keys, own_figures = zip(*parts, strict=True)
            rows.append(ReportRow(row_cells, Figures.sum_of(own_figures), set(own_keys)))
    # Rounded, so that equal rows keep their order from one page to the next, however the database adds them up.
    rows.sort(key=lambda row: (-round(row.figures.gpu_hours, 7), -round(row.figures.cpu_hours, 7), row.name))
    return rows


def named_cells(principal: Principal, dimension: str, keys: Collection[Any]) -> dict[Any, Cell]:
    """For any dimension but `department`."""
    label_key = label_key_of(dimension)
    if label_key:
        return {value: Cell(value, value or f"(no {label_key})") for value in keys}
    if dimension == "workload":
        names = dict(Workload.objects.visible_to(principal).filter(pk__in=keys).values_list("pk", "name"))
        ids = Workload.objects.filter(pk__in=keys).values_list("pk", "key")
        return {pk: Cell(key, key, workload_name=names.get(pk)) for pk, key in ids}
    rows: Any = {"project": Scope.objects, "person": Account.objects, "pool": Pool.objects}[dimension]
    named = rows.filter(pk__in=keys) if len(keys) <= _MAX_IDS_IN_QUERY else rows.all()
    return {key: Cell(name, name) for key, name in named.values_list("pk", "name") if key in keys}


def department_cells(
    paths: Collection[str], reader: UsageReader, department: Scope | None, all_paths: Collection[str]
) -> dict[str, Cell]:
    """`all_paths` are those that the report would have without a filter by department."""
    paths_by_row = defaultdict[int, list[str]](list)
    whole_rows = set()
    for path in paths:
        row_id, own_projects = reader.row_of(path, department) if path else (0, False)
        paths_by_row[row_id].append(path)
        if not own_projects:
            whole_rows.add(row_id)
    path_counts = Counter(scope_id for path in all_paths for scope_id in lineage_of(path))
    names = dict(Scope.objects.departments().values_list("pk", "name"))
    cells = {}
    for row_id, own_paths in paths_by_row.items():
        is_part = path_counts[row_id] > len(own_paths)
        name = names.get(row_id, "(not yet known)")
        cell = Cell(name, name, own_projects=is_part and row_id not in whole_rows, is_part=is_part)
        cells.update(dict.fromkeys(own_paths, cell))
    return cells
