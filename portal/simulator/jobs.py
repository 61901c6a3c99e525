"""Reads a jobs file, as a spreadsheet or a script saves it."""

import csv
import difflib
import io
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from math import inf
from typing import Any, NamedTuple

from quotas.scheduler.resources import ResourceRequest
from turnwell import quantities
from turnwell.documents import decode_text
from turnwell.errors import Invalid, quoted, suggest_names
from turnwell.numbers import is_ambiguous, refuse_ambiguous
from turnwell.schema import parse_boolean, parse_integer
from workloads.specs.workloads import MAX_GPUS, MAX_WORKERS

MAX_BYTES = 128 * 2**20
MAX_JOBS = 1_000_000
MAX_SECONDS = 10**11  # leaves room for times since 1970

PRIORITIES = "low", "normal", "high"
REQUIRED = "id", "project", "submit_s", "duration_s", "workers", "gpus"
OPTIONAL = "pool", "priority", "preemptible", "time_limit_s", "cpu", "memory"

_NUMERIC = "submit_s", "duration_s", "workers", "gpus", "time_limit_s", "cpu"
_MOST_CPUS = 999  # of a worker, in any job that could run
_NUMBER = re.compile(r"\+?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")


class JobRow(NamedTuple):
    line: int
    id: str
    project: str
    submit: float
    duration: float
    wanted: ResourceRequest
    pools: tuple[str, ...]
    priority: int
    preemptible: bool
    time_limit: float


def read_jobs(data: bytes) -> list[JobRow]:
    text = decode_text(data, MAX_BYTES)
    rows = _rows(text)
    if not (first := next(rows, None)):
        raise Invalid.at("", f"The file is empty. Its first line names the columns: {','.join(REQUIRED)}.")
    columns = _columns(*first)
    readers = _readers(_Notation(text, [columns[name] for name in _NUMERIC if name in columns]))
    plan = [(name, columns.get(name), cache(read) if name != "id" else read) for name, read in readers.items()]
    unnamed = [index for index, name in enumerate(first[1]) if not name.strip()]
    jobs: dict[str, JobRow] = {}
    for line, cells in rows:
        if len(cells) != len(first[1]):
            cells = _fitted(line, cells, len(first[1]))
        for stray in unnamed:
            if cells[stray].strip() and stray:  # the first may be a data frame's row numbers
                raise Invalid.at("", f"Line {line}, column {stray + 1}: this column has no name in the header.")
        values = []
        for name, index, read in plan:
            try:
                values.append(read("" if index is None else cells[index].strip()))
            except ValueError as error:
                raise _at(line, index or 0, name, str(error)) from None
        key, project, submit, duration, workers, gpus, pools, priority, preemptible, limit, cpu, memory = values
        if key in jobs:
            raise _at(line, columns["id"], "id", f"{quoted(key)} is already the id on line {jobs[key].line}.")
        if len(jobs) == MAX_JOBS:
            raise Invalid.at("", f"Line {line}: the file holds more than the limit of {MAX_JOBS:,} jobs.")
        wanted = ResourceRequest(gpus, cpu, memory, workers)
        jobs[key] = JobRow(line, key, project, submit, duration, wanted, pools, priority, preemptible, limit)
    return list(jobs.values())


def _delimiter(text: str) -> str:
    if declared := re.match(r'"?sep=([,;\t|])', text, re.IGNORECASE):
        return declared[1]
    header = re.search(r"(?m)^.*[A-Za-z].*$", text[:100_000])
    return max(",;\t|", key=header[0].count) if header else ","


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the line on which it begins."""
    reader = csv.reader(io.StringIO(text), delimiter=_delimiter(text), skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (line == 1 and cells[0].lower().startswith("sep=")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Invalid.at("", f"Line {line}: this is not CSV ({error}). Is a quotation mark missing?") from None


def _columns(line: int, cells: list[str]) -> dict[str, int]:
    """Other columns are ignored, unless one looks like a slip for a column that is missing."""
    columns: dict[str, int] = {}
    names = {cell.strip().lower() for cell in cells}
    for index, cell in enumerate(cells):
        name = cell.strip().lower()
        if name in columns:
            raise _at(line, index, name, "this column is given twice.")
        if name in (*REQUIRED, *OPTIONAL):
            columns[name] = index
        elif difflib.get_close_matches(name[:100], [each for each in (*REQUIRED, *OPTIONAL) if each not in names], 1):
            advice = suggest_names(name, (*REQUIRED, *OPTIONAL))
            raise Invalid.at("", f"Line {line}, column {index + 1}: there is no column {quoted(cell)}. {advice}")
    if missing := [name for name in REQUIRED if name not in columns]:
        raise Invalid.at("", f"Line {line}: the header lacks the column {' and the column '.join(missing)}.")
    return columns


def _fitted(line: int, cells: list[str], width: int) -> list[str]:
    if extra := [index for index in range(width, len(cells)) if cells[index].strip()]:
        raise Invalid.at("", f"Line {line}, column {extra[0] + 1}: the header has only {width} columns.")
    return cells + [""] * (width - len(cells))


def _at(line: int, index: int, name: str, problem: str) -> Invalid:
    return Invalid.at("", f"Line {line}, column {index + 1} ({name}): {problem}")


class _Notation:
    """How a file writes decimals. Spreadsheets that use a decimal comma also put points between thousands."""

    def __init__(self, text: str, numeric_columns: list[int]) -> None:
        self.text = text
        self.numeric_columns = numeric_columns
        self.delimiter = _delimiter(text)

    def plain(self, cell: str, most: float) -> str:
        """The cell with a decimal point. `most` is the largest value that its column takes."""
        if is_ambiguous(cell, most) and self.decimal_marks != {cell[-4]}:
            refuse_ambiguous(cell)
        return cell.replace(",", ".") if self.delimiter == ";" else cell

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks in those numbers of the file that can only be decimals, such as 0,5 or 1234.567."""
        if self.delimiter == ",":
            return {"."}
        marks = set()
        for _, cells in _rows(self.text):
            for cell in (cells[index].strip() for index in self.numeric_columns if index < len(cells)):
                match = re.fullmatch(r"[0-9]*([.,])[0-9]+", cell)
                if match and not is_ambiguous(cell):
                    marks.add(match[1])
        return marks


def _readers(notation: _Notation) -> dict[str, Callable[[str], Any]]:
    """In the order of REQUIRED and OPTIONAL."""

    def text(cell: str) -> str:
        if not cell:
            raise ValueError("this must not be empty.")
        if len(cell) > 200 or not cell.isprintable():
            raise ValueError("this must be one line of at most 200 characters.")
        return cell

    def seconds(cell: str) -> float:
        if not _NUMBER.fullmatch(plain := notation.plain(text(cell), MAX_SECONDS)) or float(plain) > MAX_SECONDS:
            raise ValueError(f"{quoted(cell)} is not a number of seconds from 0 to {MAX_SECONDS:,}.")
        return float(plain)

    def limit(cell: str) -> float:
        if cell and not seconds(cell):
            raise ValueError("a time limit must be more than 0. For none, leave it empty.")
        return seconds(cell) if cell else inf

    def priority(cell: str) -> int:
        if (name := cell.lower() or "normal") not in PRIORITIES:
            raise ValueError(f"{quoted(cell)} is not a priority. Choose low, normal or high.")
        return PRIORITIES.index(name)

    return {
        "id": text,
        "project": text,
        "submit_s": seconds,
        "duration_s": seconds,
        "workers": lambda cell: parse_integer(notation.plain(text(cell), MAX_WORKERS), 1, MAX_WORKERS),
        "gpus": lambda cell: parse_integer(notation.plain(text(cell), MAX_GPUS), 0, MAX_GPUS),
        "pool": lambda cell: tuple(dict.fromkeys(re.findall(r"[^\s,;]+", cell.lower()))),
        "priority": priority,
        "preemptible": lambda cell: cell in ("", "1") or (cell != "0" and parse_boolean(cell)),
        "time_limit_s": limit,
        "cpu": lambda cell: quantities.parse_cpu(notation.plain(cell, _MOST_CPUS)) if cell else None,
        "memory": lambda cell: quantities.parse_memory(cell) if cell else None,
    }
