"""Reads a replay's CSV files, as a spreadsheet or a script saves them. Errors name the line and the column."""

import difflib
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from turnwell import quantities
from turnwell.ambiguous_numbers import is_ambiguous, refuse_ambiguous
from turnwell.csv_text import DELIMITERS, BrokenCsv, declared_delimiter, read_records, unicode_encoding
from turnwell.errors import Invalid, quoted, suggest_names
from turnwell.schema import parse_integer

MAX_BYTES = 128 * 2**20

_MAX_CPUS = 999  # of any node, and so of any worker that could run

# A parser raises a ValueError for a bad cell, and gets an empty one where its column is absent.
CellParser = Callable[[str], Any]


class Columns(NamedTuple):
    required: Sequence[str]  # the first of them differs in every row
    optional: Sequence[str]
    numeric: Sequence[str]


class CsvRow(NamedTuple):
    line: int
    values: dict[str, Any]  # by column


class CsvFile:
    def __init__(self, data: bytes, columns: Columns) -> None:
        self._columns = columns
        self._text = _decode(data)
        self._delimiter = _find_delimiter(self._text)
        self._rows = _read_rows(self._text)
        self._header_line, header = next(self._rows, (0, []))
        if not header:
            raise Invalid.at("", f"The file is empty. Its first line names the columns: {','.join(columns.required)}.")
        self._names = [cell.strip().lower() for cell in header]
        self._check_header(header)

    @property
    def other_columns(self) -> list[str]:
        """Those that are neither required nor optional, in lower case."""
        known = *self._columns.required, *self._columns.optional
        return [name for name in self._names if name and name not in known]

    def rows(self, parsers: Mapping[str, CellParser]) -> Iterator[CsvRow]:
        """A column that has no parser is ignored."""
        key = self._columns.required[0]
        # A large file repeats most of its cells, so every column but the key parses each distinct cell only once.
        readers = [
            (name, self._index_of(name), parse if name == key else cache(parse)) for name, parse in parsers.items()
        ]
        # The first column may lack a name, as a data frame's row numbers do.
        unnamed_indexes = [index for index, name in enumerate(self._names) if index > 0 and not name]
        lines_by_key: dict[str, int] = {}
        for line, cells in self._rows:
            if len(cells) != len(self._names):
                cells = _fit_to_header(line, cells, len(self._names))
            for unnamed in unnamed_indexes:
                if cells[unnamed].strip():
                    raise Invalid.at("", f"Line {line}, column {unnamed + 1}: this column has no name in the header.")
            values = {}
            for name, index, parse in readers:
                try:
                    values[name] = parse("" if index is None else cells[index].strip())
                except ValueError as error:
                    raise self.error_at(line, name, str(error)) from None
            first_line = lines_by_key.setdefault(values[key], line)
            if first_line != line:
                raise self.error_at(line, key, f"{quoted(values[key])} is already the {key} on line {first_line}.")
            yield CsvRow(line, values)

    def error_at(self, line: int, column: str, problem: str) -> Invalid:
        return _cell_error(line, self._names.index(column), column, problem)

    def with_decimal_point(self, cell: str, largest: float) -> str:
        """Refuses a cell such as 21.600 if it could be thousands. `largest` is the most that its column takes.

        Spreadsheets that use a decimal comma also put points between thousands.
        """
        if is_ambiguous(cell, largest):
            mark = cell[-4]  # three digits follow it
            if self._decimal_marks != {mark}:
                refuse_ambiguous(cell)
        return cell.replace(",", ".") if self._delimiter == ";" else cell

    def parse_count(self, cell: str, least: int, largest: int) -> int:
        return parse_integer(self.with_decimal_point(parse_required(cell), largest), least, largest)

    def parse_cpu(self, cell: str) -> int | None:
        return quantities.parse_cpu(self.with_decimal_point(cell, _MAX_CPUS)) if cell else None

    def parse_memory(self, cell: str) -> int | None:
        return quantities.parse_memory(cell) if cell else None

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks in those numbers of the file that can only be decimals, such as 0,5 or 1234.567."""
        if self._delimiter == ",":
            return {"."}
        indexes = [index for index, name in enumerate(self._names) if name in self._columns.numeric]
        marks = set()
        for _, cells in _read_rows(self._text):
            for cell in (cells[index].strip() for index in indexes if index < len(cells)):
                match = re.fullmatch(r"[0-9]*([.,])[0-9]+", cell)
                if match and not is_ambiguous(cell):
                    marks.add(match[1])
        return marks

    def _index_of(self, name: str) -> int | None:
        if name not in self._names:
            return None
        index = self._names.index(name)
        if name in self._names[index + 1 :]:
            raise _cell_error(
                self._header_line, self._names.index(name, index + 1), name, "this column is given twice."
            )
        return index

    def _check_header(self, cells: list[str]) -> None:
        """An unknown column is refused only if it looks like a typo for a missing one."""
        line = self._header_line
        known = *self._columns.required, *self._columns.optional
        absent = [name for name in known if self._index_of(name) is None]
        for index, name in enumerate(self._names):
            if name not in known and any(_looks_like(name, column) for column in absent):
                problem = f"there is no column {quoted(cells[index])}. {suggest_names(name, known)}"
                raise Invalid.at("", f"Line {line}, column {index + 1}: {problem}")
        missing = [name for name in self._columns.required if name in absent]
        if missing:
            raise Invalid.at("", f"Line {line}: the header lacks the column {' and the column '.join(missing)}.")


def parse_required(cell: str) -> str:
    if not cell:
        raise ValueError("this must not be empty.")
    if len(cell) > 200 or not cell.isprintable():
        raise ValueError("this must be one line of at most 200 characters.")
    return cell


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise Invalid.at("", f"The file is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding=unicode_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid.at("", f"Line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def _find_delimiter(text: str) -> str:
    """The one that a first line such as Excel's `sep=;` declares, or else the commonest in the header."""
    declared = declared_delimiter(text)
    if declared:
        return declared
    header = re.search(r"(?m)^.*[A-Za-z].*$", text[:100_000])
    return max(DELIMITERS, key=header[0].count) if header else ","


def _read_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with the number of the line on which they begin."""
    try:
        for line, _, cells in read_records(text, _find_delimiter(text)):
            yield line, cells
    except BrokenCsv as error:
        raise Invalid.at("", f"Line {error.line}: {error}") from None


def _looks_like(name: str, column: str) -> bool:
    # Ordinary columns such as `reason` and `width` resemble these two as much as a typo resembles another name.
    least_likeness = 0.8 if column in ("person", "within") else 0.6
    return bool(difflib.get_close_matches(name[:100], [column], cutoff=least_likeness))


def _fit_to_header(line: int, cells: list[str], width: int) -> list[str]:
    """Pads a short row. A long one may have only empty cells beyond the header."""
    for index in range(width, len(cells)):
        if cells[index].strip():
            raise Invalid.at("", f"Line {line}, column {index + 1}: the header has only {width} columns.")
    return cells + [""] * (width - len(cells))


def _cell_error(line: int, index: int, name: str, problem: str) -> Invalid:
    return Invalid.at("", f"Line {line}, column {index + 1} ({name}): {problem}")
