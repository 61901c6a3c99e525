"""A roster: a class's addresses, as a spreadsheet or a learning platform saves them, or as somebody pastes them."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, NamedTuple

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from pydantic import Field

from tenants.specs.accounts import EMAIL_PATTERN, ScopedSpec
from tenants.specs.members import MAX_MEMBERS
from turnwell.csv_text import DELIMITERS, MAX_ROSTER_BYTES, BrokenCsv, CsvRecord, declared_delimiter, read_records
from turnwell.errors import Invalid, quoted
from turnwell.schema import Name, Timestamp, multiline_text

DEFAULT_ROLE = "researcher"

_HEADER_WITHIN_ROWS = 30
_MAX_COLUMNS = 2000
_MAX_CELL_LENGTH = 500
# Headings are compared in lower case, with nothing but their letters.
_EMAIL_HEADING = re.compile(
    r"(adresse)?e?mail(s|address(es)?|adres(se)?|id)?|(adressede)?courriel|correo(electronico)?"
)
_LOGIN_HEADING = re.compile(r"(sis)?login(id)?|username|userprincipalname|upn")  # Canvas, Blackboard and Entra
_ROLE_HEADING = re.compile(r"(course|user|project|turnwell)?(roles?|rolename)|rollen?|rol")
_MENTIONS_EMAIL = re.compile(r"(?<![a-z])e?[-_ ]?mail|email", re.IGNORECASE)
# An address with a name before it, or a word that has an @.
_RECIPIENT = re.compile(r"""(?:"[^"]*+"\s*+|[^<>@;]*+)<([^<>]*+)>|([^\s,;<>@]*+@[^\s,;<>]*+)""")
_SEPARATORS = re.compile(r"[\s,;]*")
# Canvas's gradebook has these rows, which are nobody's.
_CANVAS_ROWS = {"points possible", "manual posting", "muted", "student, test", "test student"}


class RosterSpec(ScopedSpec):
    null_is_absent = True

    roster: Annotated[str, multiline_text(MAX_ROSTER_BYTES)] = Field(
        description=f"CSV with the column `email` and perhaps `role`, or a list of up to {MAX_MEMBERS:,} addresses."
    )
    role: Name = Field(default=DEFAULT_ROLE, description="For the rows that name no role, or say `student`.")
    until: Timestamp | None = Field(
        default=None,
        description="When the roles end. A date alone is the start of that day in UTC. No role that somebody holds "
        "is shortened. Default: new roles never end, and others keep their end.",
    )


class RosterRow(NamedTuple):
    number: int  # as the spreadsheet shows it
    email: str
    role: str  # as it was typed, and perhaps empty


class RowProblem(NamedTuple):
    number: int
    detail: str


@dataclass
class Roster:
    rows: list[RosterRow] = field(default_factory=list)
    problems: list[RowProblem] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)


def read_roster(text: str) -> Roster:
    """A bad row becomes one of the `problems`. Only what is wrong with the whole file is raised."""
    text = text.removeprefix("\ufeff")
    delimiter, header = _find_header(text)
    try:
        records = list(islice(read_records(text, delimiter), 2 * MAX_MEMBERS + 1))
    except BrokenCsv as error:
        if header and len(header.cells) > 1:
            raise refusal_of([RowProblem(error.row, str(error))]) from None
        records = _plain_lines(text)  # such as `"Doe, Jane" <jane@example.com>`
    roster = _read_table(records, header, delimiter) if header else _read_list(records, delimiter)
    if len(records) > 2 * MAX_MEMBERS or len({row.email for row in roster.rows}) > MAX_MEMBERS:
        raise Invalid.at("roster", f"A roster can have up to {MAX_MEMBERS:,} people. Import this one in parts.")
    if not roster.rows and not roster.problems:
        raise Invalid.at("roster", "This names nobody. Give a column `email`, or one address to a line.")
    return roster


def refusal_of(problems: Sequence[RowProblem]) -> Invalid:
    return Invalid({"roster": [f"Row {number}: {detail}" for number, detail in sorted(problems)]})


def _find_header(text: str) -> tuple[str, CsvRecord | None]:
    """A title row can hold any delimiter, so the one that gives the likeliest header is taken."""
    delimiters = declared_delimiter(text) or DELIMITERS
    headers = {delimiter: _header_with(text, delimiter) for delimiter in delimiters}
    ranks = {delimiter: _likeness_to_header(header) if header else (False, 0) for delimiter, header in headers.items()}
    best = max(delimiters, key=ranks.__getitem__)
    return best, headers[best]


def _header_with(text: str, delimiter: str) -> CsvRecord | None:
    """A title can mention email too, and so can a row that says "no email". The first of the likeliest is taken."""
    candidates = []
    with suppress(BrokenCsv):
        for record in islice(read_records(text, delimiter), _HEADER_WITHIN_ROWS):
            if "@" not in "".join(record.cells) and any(map(_may_head_addresses, record.cells[:_MAX_COLUMNS])):
                candidates.append(record)
    return max(candidates, key=_likeness_to_header, default=None)


def _likeness_to_header(record: CsvRecord) -> tuple[bool, int]:
    headings = [_letters(cell) for cell in record.cells[:_MAX_COLUMNS] if cell.strip()]
    is_known = any(_EMAIL_HEADING.fullmatch(heading) or _LOGIN_HEADING.fullmatch(heading) for heading in headings)
    return is_known, len(headings)


def _may_head_addresses(cell: str) -> bool:
    letters = _letters(cell)
    if _EMAIL_HEADING.fullmatch(letters) or _LOGIN_HEADING.fullmatch(letters):
        return True
    return bool(_MENTIONS_EMAIL.search(cell)) and not re.search(r"\w\.\w", cell)  # or it is a mistyped address


def _letters(heading: str) -> str:
    return re.sub("[^a-z]", "", unicodedata.normalize("NFKD", heading[:_MAX_CELL_LENGTH]).lower())


def _plain_lines(text: str) -> list[CsvRecord]:
    lines = text.splitlines()[1 if declared_delimiter(text) else 0 :]
    records = (CsvRecord(number, number, [line]) for number, line in enumerate(lines, 1) if line.strip())
    return list(islice(records, 2 * MAX_MEMBERS + 1))


def _read_table(records: Sequence[CsvRecord], header: CsvRecord, delimiter: str) -> Roster:
    if len(header.cells) > _MAX_COLUMNS:
        raise Invalid.at(
            "roster", f"A roster can have up to {_MAX_COLUMNS:,} columns. Delete those that it does not need."
        )
    body = [record for record in records if record.row > header.row and record.cells != header.cells]
    email_index = _find_email_column(header, body)
    role_index = _find_role_column(header)
    roster = Roster()
    roster.ignored_columns = [
        heading.strip()[:100]
        for index, heading in enumerate(header.cells)
        if heading.strip() and index not in (email_index, role_index)
    ]
    for record in records:
        if record.row < header.row and _is_address(_cell(record, email_index)):
            roster.problems.append(RowProblem(record.row, "this address is above the header. Move or delete the row."))
    is_from_canvas = "sisloginid" in map(_letters, header.cells)
    for record in body:
        cell = delimiter.join(record.cells) if len(header.cells) == 1 else _cell(record, email_index)
        first_text = next(filter(None, map(str.strip, record.cells)))
        if is_from_canvas and "@" not in cell and first_text.lower() in _CANVAS_ROWS:
            continue
        try:
            if len(header.cells) > 1 and "".join(record.cells[len(header.cells) :]).strip():
                raise ValueError(f"this has more cells than the header's {len(header.cells)}.")
            roster.rows.append(RosterRow(record.row, _parse_one_address(cell), _cell(record, role_index)))
        except ValueError as error:
            roster.problems.append(RowProblem(record.row, str(error)))
    return roster


def _find_email_column(header: CsvRecord, body: Sequence[CsvRecord]) -> int:
    """One that is plainly called email comes before others, such as "Advisor email" or "Username"."""
    plain = [index for index, cell in enumerate(header.cells) if _EMAIL_HEADING.fullmatch(_letters(cell))]
    candidates = plain or [index for index, cell in enumerate(header.cells) if _may_head_addresses(cell)]
    if len(candidates) == 1:
        return candidates[0]
    contents = {index: tuple(_cell(record, index).lower() for record in body) for index in candidates[:20]}
    filled = [index for index, cells in contents.items() if any("@" in cell for cell in cells)]
    if len({contents[index] for index in filled}) > 1:
        headings = " and ".join(quoted(header.cells[index]) for index in filled)
        detail = f"the columns {headings} hold different addresses. Name only the right one `email`."
        raise refusal_of([RowProblem(header.row, detail)])
    return (filled or candidates)[0]


def _find_role_column(header: CsvRecord) -> int | None:
    """To ignore a misspelt heading would give everybody the default role."""
    headings = [_letters(cell) for cell in header.cells]
    indexes = [index for index, heading in enumerate(headings) if _ROLE_HEADING.fullmatch(heading)]
    if len(indexes) > 1:
        raise refusal_of([RowProblem(header.row, "several columns name a role. Keep one.")])
    if indexes:
        return indexes[0]
    for cell, heading in zip(header.cells, headings, strict=True):
        if sorted(heading) == sorted("role") or difflib.get_close_matches(heading, ["role"], cutoff=0.85):
            detail = f"is the column {quoted(cell)} meant to be `role`? Name it that, or delete it."
            raise refusal_of([RowProblem(header.row, detail)])
    return None


def _read_list(records: Sequence[CsvRecord], delimiter: str) -> Roster:
    """Without a header, other cells cannot be ignored: they could be roles, or second addresses."""
    roster = Roster()
    for record in records:
        line = delimiter.join(record.cells)
        try:
            addresses = _parse_addresses(line) if len(records) == 1 else [_parse_one_address(line)]
            roster.rows += [RosterRow(record.row, address, "") for address in addresses]
        except ValueError as error:
            advice = "" if roster.problems else " If the file has columns, a header must name one of them `email`."
            roster.problems.append(RowProblem(record.row, f"{error}{advice}"))
    return roster


def _cell(record: CsvRecord, index: int | None) -> str:
    return _visible(record.cells[index]) if index is not None and index < len(record.cells) else ""


def _visible(text: str) -> str:
    """Text that was copied from a page can hold characters of no width."""
    return re.sub("[\u200b-\u200f\u202a-\u202e\u2060\ufeff]", "", text).strip()


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(_parse_one_address(text))
    return False


def _parse_one_address(text: str) -> str:
    if len(text) > _MAX_CELL_LENGTH:
        raise ValueError(f"{quoted(text)} is too long for an email address.")
    first, *others = _parse_addresses(text)
    if set(others) - {first}:
        raise ValueError(f"{quoted(text)} holds several addresses. Give each person one, in a row of their own.")
    return first


def _parse_addresses(text: str) -> list[str]:
    """Reads a list such as a mail program copies: `Doe, Jane <jane@example.com>; ada@example.com`."""
    text = _visible(text).strip(DELIMITERS)
    addresses: list[str] = []
    position = _skip_separators(text, 0)
    while position < len(text):
        match = _RECIPIENT.match(text, position)
        if not match:
            raise ValueError(f"{quoted(text[position:] if len(addresses) > 1 else text)} is not an email address.")
        addresses.append(_parse_address(match[2] or match[1]))
        position = _skip_separators(text, match.end())
    if not addresses:
        raise ValueError("the email address is missing.")
    return addresses


def _skip_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _parse_address(text: str) -> str:
    address = text.strip().strip("'\"").lower().removeprefix("mailto:")
    with suppress(ValidationError):
        validate_email(address)
        if re.fullmatch(EMAIL_PATTERN, address, re.ASCII):
            return address
    raise ValueError(f"{quoted(text)} is not an email address.")
