"""What all readers of a spreadsheet's CSV share: its encoding, Excel's `sep=` line, and the numbers of its rows."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from turnwell.errors import Invalid

DELIMITERS = ",;\t|"
MAX_ROSTER_BYTES = 2 * 2**20

_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx, .ods and .numbers; .xls


class CsvRecord(NamedTuple):
    line: int  # on which it begins, as a text editor counts
    row: int  # as a spreadsheet counts, for which a cell with line breaks is in one row, and `sep=` is in none
    cells: list[str]


class BrokenCsv(ValueError):
    def __init__(self, line: int, row: int, cause: csv.Error) -> None:
        super().__init__(f"this is not CSV ({cause}). Is a quotation mark missing?")
        self.line = line
        self.row = row


def unicode_encoding(data: bytes) -> str:
    """UTF-8, unless the byte order mark says UTF-16, which is how Excel saves text with tabs."""
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def decode_roster(data: bytes) -> str:
    """Addresses and roles are ASCII, so it does no harm to read another Windows code page as the Western one."""
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise Invalid.at("roster", "This is a workbook, such as an .xlsx file. Save it as CSV, and import that.")
    if len(data) > MAX_ROSTER_BYTES:
        limit = f"{MAX_ROSTER_BYTES // 2**20} MiB"
        raise Invalid.at("roster", f"The file is larger than the limit of {limit}. Delete the other columns.")
    try:
        text = data.decode(unicode_encoding(data))
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\x00" in text:
        raise Invalid.at("roster", "This is not a text file. Save it as CSV in UTF-8, and import that.")
    return text


def declared_delimiter(text: str) -> str | None:
    """The one that a first line such as `sep=;` names."""
    declared = re.match(f'"?sep=([{DELIMITERS}])', text, re.IGNORECASE)
    return declared[1] if declared else None


def read_records(text: str, delimiter: str) -> Iterator[CsvRecord]:
    """The rows that are not empty. Raises `BrokenCsv`."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    row = 1
    try:
        for cells in reader:
            if not (line == 1 and cells and cells[0].lower().startswith("sep=")):
                if "".join(cells).strip():
                    yield CsvRecord(line, row, cells)
                row += 1
            line = reader.line_num + 1
    except csv.Error as error:
        raise BrokenCsv(line, row, error) from None
