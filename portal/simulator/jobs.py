"""Reads a jobs file, as a spreadsheet or a script saves it."""

import codecs
import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from math import inf
from typing import Any, NamedTuple

from quotas.scheduler.resources import ResourceRequest
from turnwell import quantities
from turnwell.ambiguous_numbers import is_ambiguous, refuse_ambiguous
from turnwell.errors import Invalid, quoted, suggest_names
from turnwell.gpu_amounts import MAX_GPUS
from turnwell.schema import parse_boolean, parse_integer
from workloads.specs.workloads import MAX_WORKERS

MAX_BYTES = 128 * 2**20
MAX_JOBS = 1_000_000
MAX_SECONDS = 10**11  # leaves room for times since 1970

PRIORITIES = "low", "normal", "high"
REQUIRED_COLUMNS = "id", "project", "submit_s", "duration_s", "workers", "gpus"
OPTIONAL_COLUMNS = "pool", "priority", "preemptible", "time_limit_s", "cpu", "memory", "person"

_COLUMNS = *REQUIRED_COLUMNS, *OPTIONAL_COLUMNS
_NUMERIC_COLUMNS = "submit_s", "duration_s", "workers", "gpus", "time_limit_s", "cpu"
_MAX_CPUS = 999  # of a worker, in any job that could run
_NUMBER = re.compile(r"\+?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")


class JobRow(NamedTuple):
    line: int
    id: str
    project: str
    submit_seconds: float
    duration_seconds: float
    wanted: ResourceRequest
    pools: tuple[str, ...]
    priority: int
    preemptible: bool
    time_limit_seconds: float
    person: str  # empty where the file does not say

    @property
    def total_gpus(self) -> int:
        return self.wanted.gpus * self.wanted.workers


def read_jobs(data: bytes) -> list[JobRow]:
    text = _decode(data)
    rows = _read_rows(text)
    header_line, header = next(rows, (0, []))
    if not header:
        raise Invalid.at("", f"The file is empty. Its first line names the columns: {','.join(REQUIRED_COLUMNS)}.")
    indexes = _read_header(header_line, header)
    notation = _DecimalNotation(text, [indexes[name] for name in _NUMERIC_COLUMNS if name in indexes])
    # A large trace repeats most of its cells, so every column but `id` parses each distinct cell only once.
    parsers = [
        (name, indexes.get(name), parse if name == "id" else cache(parse))
        for name, parse in _cell_parsers(notation).items()
    ]
    # The first column may lack a name, as a data frame's row numbers do.
    unnamed_indexes = [index for index, name in enumerate(header) if index > 0 and not name.strip()]
    jobs: dict[str, JobRow] = {}
    for line, cells in rows:
        if len(cells) != len(header):
            cells = _fit_to_header(line, cells, len(header))
        for unnamed in unnamed_indexes:
            if cells[unnamed].strip():
                raise Invalid.at("", f"Line {line}, column {unnamed + 1}: this column has no name in the header.")
        values = {}
        for name, index, parse in parsers:
            try:
                values[name] = parse("" if index is None else cells[index].strip())
            except ValueError as error:
                raise _cell_error(line, index or 0, name, str(error)) from None
        job = _build_job(line, values)
        if job.id in jobs:
            problem = f"{quoted(job.id)} is already the id on line {jobs[job.id].line}."
            raise _cell_error(line, indexes["id"], "id", problem)
        if len(jobs) == MAX_JOBS:
            raise Invalid.at("", f"Line {line}: the file holds more than the limit of {MAX_JOBS:,} jobs.")
        jobs[job.id] = job
    return list(jobs.values())


def _decode(data: bytes) -> str:
    """The file is UTF-8, unless its byte order mark says UTF-16, which is how Excel saves text with tabs."""
    if len(data) > MAX_BYTES:
        raise Invalid.at("", f"The file is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding=encoding).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid.at("", f"Line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def _build_job(line: int, values: dict[str, Any]) -> JobRow:
    return JobRow(
        line=line,
        id=values["id"],
        project=values["project"],
        submit_seconds=values["submit_s"],
        duration_seconds=values["duration_s"],
        wanted=ResourceRequest(values["gpus"], values["cpu"], values["memory"], values["workers"]),
        pools=values["pool"],
        priority=values["priority"],
        preemptible=values["preemptible"],
        time_limit_seconds=values["time_limit_s"],
        person=values["person"],
    )


def _find_delimiter(text: str) -> str:
    """The one that a first line such as Excel's `sep=;` declares, or else the commonest in the header."""
    declared = re.match(r'"?sep=([,;\t|])', text, re.IGNORECASE)
    if declared:
        return declared[1]
    header = re.search(r"(?m)^.*[A-Za-z].*$", text[:100_000])
    return max(",;\t|", key=header[0].count) if header else ","


def _read_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with the number of the line on which they begin."""
    reader = csv.reader(io.StringIO(text), delimiter=_find_delimiter(text), skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (line == 1 and cells[0].lower().startswith("sep=")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise Invalid.at("", f"Line {line}: this is not CSV ({error}). Is a quotation mark missing?") from None


def _read_header(line: int, cells: list[str]) -> dict[str, int]:
    """The index of every known column. Others are ignored, unless one looks like a typo for a missing column."""
    names = [cell.strip().lower() for cell in cells]
    absent = [name for name in _COLUMNS if name not in names]
    indexes: dict[str, int] = {}
    for index, name in enumerate(names):
        if name in indexes:
            raise _cell_error(line, index, name, "this column is given twice.")
        if name in _COLUMNS:
            indexes[name] = index
        elif any(_looks_like(name, column) for column in absent):
            problem = f"there is no column {quoted(cells[index])}. {suggest_names(name, _COLUMNS)}"
            raise Invalid.at("", f"Line {line}, column {index + 1}: {problem}")
    missing = [name for name in REQUIRED_COLUMNS if name not in indexes]
    if missing:
        raise Invalid.at("", f"Line {line}: the header lacks the column {' and the column '.join(missing)}.")
    return indexes


def _looks_like(name: str, column: str) -> bool:
    # Ordinary columns such as `reason` and `version` resemble `person` as much as a typo resembles another name.
    least_likeness = 0.8 if column == "person" else 0.6
    return bool(difflib.get_close_matches(name[:100], [column], cutoff=least_likeness))


def _fit_to_header(line: int, cells: list[str], width: int) -> list[str]:
    """Pads a short row. A long one may have only empty cells beyond the header."""
    for index in range(width, len(cells)):
        if cells[index].strip():
            raise Invalid.at("", f"Line {line}, column {index + 1}: the header has only {width} columns.")
    return cells + [""] * (width - len(cells))


def _cell_error(line: int, index: int, name: str, problem: str) -> Invalid:
    return Invalid.at("", f"Line {line}, column {index + 1} ({name}): {problem}")


class _DecimalNotation:
    """How a file writes decimals. Spreadsheets that use a decimal comma also put points between thousands."""

    def __init__(self, text: str, numeric_columns: list[int]) -> None:
        self.text = text
        self.numeric_columns = numeric_columns
        self.delimiter = _find_delimiter(text)

    def with_decimal_point(self, cell: str, largest: float) -> str:
        """Refuses a cell such as 21.600 if it could be thousands. `largest` is the most that its column takes."""
        if is_ambiguous(cell, largest):
            mark = cell[-4]  # three digits follow it
            if self.decimal_marks != {mark}:
                refuse_ambiguous(cell)
        return cell.replace(",", ".") if self.delimiter == ";" else cell

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks in those numbers of the file that can only be decimals, such as 0,5 or 1234.567."""
        if self.delimiter == ",":
            return {"."}
        marks = set()
        for _, cells in _read_rows(self.text):
            for cell in (cells[index].strip() for index in self.numeric_columns if index < len(cells)):
                match = re.fullmatch(r"[0-9]*([.,])[0-9]+", cell)
                if match and not is_ambiguous(cell):
                    marks.add(match[1])
        return marks


def _cell_parsers(notation: _DecimalNotation) -> dict[str, Callable[[str], Any]]:
    """By column. A parser raises a ValueError for a bad cell, and gets an empty one where its column is absent."""

    def parse_required(cell: str) -> str:
        if not cell:
            raise ValueError("this must not be empty.")
        if len(cell) > 200 or not cell.isprintable():
            raise ValueError("this must be one line of at most 200 characters.")
        return cell

    def parse_seconds(cell: str) -> float:
        number = notation.with_decimal_point(parse_required(cell), MAX_SECONDS)
        if not _NUMBER.fullmatch(number) or float(number) > MAX_SECONDS:
            raise ValueError(f"{quoted(cell)} is not a number of seconds from 0 to {MAX_SECONDS:,}.")
        return float(number)

    def parse_time_limit(cell: str) -> float:
        seconds = parse_seconds(cell) if cell else inf
        if not seconds:
            raise ValueError("a time limit must be more than 0. For none, leave it empty.")
        return seconds

    def parse_count(cell: str, least: int, largest: int) -> int:
        return parse_integer(notation.with_decimal_point(parse_required(cell), largest), least, largest)

    def parse_priority(cell: str) -> int:
        name = cell.lower() or "normal"
        if name not in PRIORITIES:
            raise ValueError(f"{quoted(cell)} is not a priority. Choose low, normal or high.")
        return PRIORITIES.index(name)

    def parse_preemptible(cell: str) -> bool:
        if cell in ("", "1", "0"):
            return cell != "0"
        return parse_boolean(cell)

    def parse_person(cell: str) -> str:
        name = " ".join(cell.casefold().split())
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise ValueError("this has a control character, which would make it another person's name. Remove it.")
        return name

    return {
        "id": parse_required,
        "project": parse_required,
        "submit_s": parse_seconds,
        "duration_s": parse_seconds,
        "workers": lambda cell: parse_count(cell, 1, MAX_WORKERS),
        "gpus": lambda cell: parse_count(cell, 0, MAX_GPUS),
        "pool": lambda cell: tuple(dict.fromkeys(re.findall(r"[^\s,;]+", cell.lower()))),
        "priority": parse_priority,
        "preemptible": parse_preemptible,
        "time_limit_s": parse_time_limit,
        "cpu": lambda cell: quantities.parse_cpu(notation.with_decimal_point(cell, _MAX_CPUS)) if cell else None,
        "memory": lambda cell: quantities.parse_memory(cell) if cell else None,
        "person": parse_person,
    }
