"""Reads and writes the YAML and JSON documents that users supply, within limits on their size and depth.

In YAML, every scalar but null is kept as the text that was typed, and the field that receives it decides what it means.
So `010`, `1.10` and `no` reach an environment variable unchanged. Hyperparameters have no such field, so an
experiment's file is read `typed`, by the rules of YAML 1.2.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, StreamMark, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from turnwell.ambiguous_numbers import refuse_ambiguous
from turnwell.errors import Invalid, quoted

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_EXPANDED = 8 * 2**20  # Bytes of text as JSON, with aliases expanded. A portal takes no larger request.
MAX_JSON_VALUES = 250_000

_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_JSON_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},'))
_STRING_TAG = "tag:yaml.org,2002:str"
_YAML_1_1 = VersionedResolver(version=(1, 1))
_NULLS = ("", "~", "null", "Null", "NULL")
_LABEL_PATHS = (["labels"], ["turnwell", "labels"])  # Even a typed file keeps these as text, for a grant such as 0123.
_NO_BREAK_SPACE = "\xa0"


class Malformed(Invalid):
    """A document that cannot be read. `problem` leaves out the line and column, for text that came from no file."""

    def __init__(self, mark: StreamMark, problem: str) -> None:
        super().__init__({"": [f"Line {mark.line + 1}, column {mark.column + 1}: {problem}"]})
        self.problem = problem


class Limits(NamedTuple):
    size: int
    values: int


class LocatedMapping(NamedTuple):
    fields: dict[str, Any]
    lines: dict[str, int]  # of each key, in lower case. The empty key has the mapping's first line.


class LocatedDocument(NamedTuple):
    content: Any
    lines_by_id: dict[int, dict[str, int]]  # `LocatedMapping.lines`, by the `id` of each mapping

    def line_of(self, path: Iterable[str]) -> int:
        """The line of the value at these keys and indexes, or of the nearest one around it that the document has."""
        value = self.content
        line = 1
        for part in path:
            if isinstance(value, dict):
                line = self.lines_by_id[id(value)].get(part.lower(), line)
                value = next((item for key, item in value.items() if key.strip().lower() == part.lower()), None)
            elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
                value = value[int(part)]
                line = self.lines_by_id[id(value)][""] if isinstance(value, dict) else line
        return line


FILE_LIMITS = Limits(size=MAX_BYTES, values=MAX_VALUES)
SERVER_LIMITS = Limits(size=512 * 1024, values=40_000)  # Lower for the portal, since YAML is slow to parse.


def read_document(data: bytes, *, typed: bool = False, limits: Limits = FILE_LIMITS) -> Any:
    """Reads one YAML or JSON document."""
    return read_located_document(data, typed=typed, limits=limits).content


def read_located_document(data: bytes, *, typed: bool = False, limits: Limits = FILE_LIMITS) -> LocatedDocument:
    documents, lines_by_id = _read_documents(data, typed=typed, limits=limits)
    if len(documents) > 1:
        raise Invalid.at("", f"The file holds {len(documents)} YAML documents. Keep one to a file.")
    return LocatedDocument(documents[0], lines_by_id)


def read_mappings(data: bytes) -> list[LocatedMapping]:
    """Reads a file that has one mapping, a list of them, or several documents with `---` between them."""
    documents, lines_by_id = _read_documents(data, typed=False, limits=FILE_LIMITS)
    mappings = [entry for document in documents for entry in (document if isinstance(document, list) else [document])]
    if not mappings or not all(isinstance(mapping, dict) for mapping in mappings):
        raise Invalid.at("", "Expected a mapping, with lines like `name: value`.")
    return [LocatedMapping(mapping, lines_by_id[id(mapping)]) for mapping in mappings]


def _read_documents(data: bytes, *, typed: bool, limits: Limits) -> tuple[list[Any], dict[int, dict[str, int]]]:
    """ruamel.yaml takes UTF-8, and UTF-16 that has a byte order mark."""
    _check_size(data, limits.size)
    try:
        builder = _DocumentBuilder(data, typed=typed, max_values=limits.values)
        documents = [document for document in builder.build_documents() if document is not None]
    except MarkedYAMLError as error:
        problem = "a tab is used to indent; use spaces" if "'\\t'" in str(error.problem) else error.problem
        raise Malformed(error.problem_mark or error.context_mark, f"this is not valid YAML: {problem}.") from None
    except YAMLError as error:
        if isinstance(error, ReaderError) and error.encoding != "unicode":
            raise _undecodable(data, error.position) from None
        raise Invalid.at("", f"The file is not valid YAML: {str(error).splitlines()[0]}.") from None
    except (ValueError, OverflowError, AssertionError):  # The parser raises these for input that it does not check.
        raise Invalid.at("", "The file is not valid YAML: an escape such as \\U, or a %YAML line, is wrong.") from None
    if not documents:
        raise Invalid.at("", "The file is empty.")
    return documents, builder.lines_by_id


def decode_text(data: bytes, max_bytes: int) -> str:
    """The text of a UTF-8 file, with or without a byte order mark, and with any line endings."""
    _check_size(data, max_bytes)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise _undecodable(error.object, error.start) from None


def _check_size(data: bytes, max_bytes: int) -> None:
    if len(data) > max_bytes:
        raise Invalid.at("", f"The file is larger than the limit of {max_bytes / 2**20:g} MiB.")


def _undecodable(data: bytes, position: int) -> Invalid:
    line_number = data.count(b"\n", 0, position) + 1
    return Invalid.at("", f"Line {line_number}: this is not UTF-8 text. Save the file as UTF-8.")


def read_json(data: bytes) -> Any:
    """Reads a request's body. Its size and depth are measured first, since 8 MiB of `[],` take 150 MiB to build."""
    too_deep = Invalid.at("", f"The body is nested deeper than the limit of {MAX_DEPTH}.")
    structure = _json_structure(data)
    if structure is None or len(structure) - structure.count(b"]") >= MAX_JSON_VALUES:
        if structure is not None and b"[" * (MAX_DEPTH + 1) in structure:
            raise too_deep
        raise Invalid.at("", f"The body holds more than the limit of {MAX_JSON_VALUES:,} values.")
    brackets = structure.replace(b",", b"")
    for _ in range(MAX_DEPTH):  # Each round removes the innermost level.
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets:
        raise too_deep
    try:
        return json.loads(data.decode("utf-8-sig", "surrogatepass"), object_pairs_hook=_refuse_repeated_keys)
    except RecursionError:
        raise too_deep from None
    except UnicodeDecodeError:
        raise Invalid.at("", "The body is not valid JSON: it is not UTF-8 text. Send it as UTF-8.") from None
    except ValueError as error:
        raise Invalid.at("", f"The body is not valid JSON: {error}.") from None


def _json_structure(data: bytes) -> bytes | None:
    """The commas and brackets outside strings, with braces turned into brackets. None if there are too many strings."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    punctuation = data.translate(_BRACES_TO_BRACKETS, _ALL_BUT_JSON_PUNCTUATION)
    if punctuation.count(b'"') > 4 * MAX_JSON_VALUES:
        return None
    # Removing adjacent quotes does not change what is inside a string, and leaves few strings for the slower regex.
    punctuation = punctuation.replace(b'""', b"")
    return re.sub(b'"[^"]*"?', b"", punctuation)


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Invalid.at("", f"{quoted(key)} is given twice.")
    return mapping


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        """Writes a script, or other plain text of several lines, as a block that people can read and edit."""
        is_plain_ascii = re.fullmatch(r"[!-~][ -~\n]*", text)
        has_trailing_space = re.search(r" $|\n\n\Z", text, re.MULTILINE)
        style = None
        if "\n" in text and is_plain_ascii and not has_trailing_space:
            style = "|"
        elif str(_YAML_1_1.resolve(ScalarNode, text, (True, False))) != _STRING_TAG:
            # Tools that follow YAML 1.1, as PyYAML does, would read a bare `no` as false and `12:30` as 750.
            style = "'"
        return self.represent_scalar(_STRING_TAG, text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def write_document(document: object) -> str:
    """YAML that `read_document` reads back with the same meaning."""
    # Unless they are escaped, YAML takes three of these for line ends, and `read_document` can refuse the fourth.
    needs_escapes = re.search("[\x85\u2028\u2029\xa0]", json.dumps(document, ensure_ascii=False, default=str))
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.width = 120
    yaml.allow_unicode = not needs_escapes
    yaml.representer.sort_base_mapping_type_on_output = False
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue()


def escape_csv_formula(cell: str) -> str:
    """Keeps a spreadsheet from running a CSV cell that looks like a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdecimal()
    return f"'{cell}" if is_formula else cell


def _resolve_scalar(text: str) -> bool | int | float | str:
    """The value of an unquoted scalar, by the rules of YAML 1.2."""
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        return float(text.replace(".", ""))
    if len(text) > 100:
        return text
    if text.endswith(".000"):  # As a float, 20.000 would pass for 20, and its field could not see the ambiguity.
        refuse_ambiguous(text)
    if re.fullmatch(r"0x[0-9a-fA-F]+|0o[0-7]+", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?[0-9]+(_[0-9]+)*", text):
        return int(text)
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(_[0-9]+)*(\.[0-9]*)?)([eE][-+]?[0-9]+)?", text):
        return float(text)
    return text


class _Anchor(NamedTuple):
    """An anchored value, with what every alias of it adds to the document."""

    value: Any
    value_count: int
    text_bytes: int
    height: int


class _DocumentBuilder:
    """Builds values from the parser's events. It checks the limits as it goes, so an alias bomb is never expanded."""

    def __init__(self, data: bytes, *, typed: bool, max_values: int) -> None:
        self.typed = typed
        self.max_values = max_values
        self.events: Iterator[Any] = iter(YAML(typ="safe", pure=True).parse(data))
        self.anchors: dict[str, _Anchor] = {}
        self.lines_by_id: dict[int, dict[str, int]] = {}  # `LocatedMapping.lines`, by the `id` of each mapping
        self.path: list[str] = []  # The keys above the value that is being built, in lower case.
        self.value_count = 0
        self.text_bytes = 0
        self.deepest = 0  # The greatest depth within the value that is being built.

    def build_documents(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, events.DocumentStartEvent):
                yield self.build_value(next(self.events), depth=0)

    def build_value(self, event: events.NodeEvent, depth: int, *, is_key: bool = False) -> Any:
        if isinstance(event, events.AliasEvent):
            return self.resolve_alias(event, depth)
        count_before = self.value_count
        bytes_before = self.text_bytes
        deepest_before = self.deepest
        self.deepest = depth
        if isinstance(event, events.ScalarEvent):
            self.count(event, values=1, text_bytes=len(json.dumps(event.value)), depth=depth)
            value = self.build_scalar(event, is_key=is_key)
        else:
            self.count(event, values=1, text_bytes=0, depth=depth)
            if isinstance(event, events.SequenceStartEvent):
                value = [self.build_value(child, depth + 1) for child in self.children()]
            else:
                value = self.build_mapping(depth + 1, first_line=event.start_mark.line + 1)
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(
                value,
                value_count=self.value_count - count_before,
                text_bytes=self.text_bytes - bytes_before,
                height=self.deepest - depth,
            )
        self.deepest = max(self.deepest, deepest_before)
        return value

    def resolve_alias(self, event: events.AliasEvent, depth: int) -> Any:
        anchor = self.anchors.get(event.anchor)
        if anchor is None:
            problem = f"no anchor is named {quoted(event.anchor)}. Quote text that starts with *."
            raise Malformed(event.start_mark, problem)
        self.count(event, values=anchor.value_count, text_bytes=anchor.text_bytes, depth=depth + anchor.height)
        return anchor.value

    def build_scalar(self, event: events.ScalarEvent, *, is_key: bool) -> Any:
        is_plain = event.implicit[0] and not event.style
        if is_plain and event.value in _NULLS:
            return None
        if is_plain and is_key and event.value.startswith(_NO_BREAK_SPACE):
            # Text that was copied from a web page looks indented, while YAML puts its keys at the outer level.
            raise Malformed(event.start_mark, "a no-break space is used to indent. Use ordinary spaces.")
        if is_key or not self.typed or any(self.path[: len(path)] == path for path in _LABEL_PATHS):
            return event.value
        if not (is_plain or str(event.tag).endswith((":float", ":int"))):
            return event.value
        try:
            return _resolve_scalar(event.value)
        except ValueError as error:
            raise Malformed(event.start_mark, str(error)) from None

    def build_mapping(self, depth: int, *, first_line: int) -> dict[str, Any]:
        lines = {"": first_line}
        merge_sources: list[dict[str, Any]] = []
        own: dict[str, Any] = {}
        for event in self.children():
            key = self.build_value(event, depth, is_key=True)
            if not isinstance(key, str):
                raise Malformed(event.start_mark, "a key must be text. Quote a value that starts with { or [.")
            self.path.append(key.strip().lower())
            value = self.build_value(next(self.events), depth)
            self.path.pop()
            if key == "<<":
                sources = value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in sources):
                    raise Malformed(event.start_mark, "<< needs a mapping to merge.")
                merge_sources.extend(sources)
            elif key in own:
                raise Malformed(event.start_mark, f"{quoted(key)} is given twice.")
            else:
                own[key] = value
                lines[key.strip().lower()] = event.start_mark.line + 1
        merged: dict[str, Any] = {}
        for source in [*reversed(merge_sources), own]:  # The mapping's own keys win, and then the first source's.
            merged.update(source)
        self.lines_by_id[id(merged)] = lines
        return merged

    def children(self) -> Iterator[events.NodeEvent]:
        while not isinstance(event := next(self.events), events.CollectionEndEvent):
            yield event

    def count(self, event: events.Event, *, values: int, text_bytes: int, depth: int) -> None:
        self.value_count += values
        self.text_bytes += text_bytes
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise Malformed(event.start_mark, f"the file is nested deeper than the limit of {MAX_DEPTH}.")
        if self.value_count > self.max_values:
            raise Malformed(event.start_mark, f"the file holds more than the limit of {self.max_values:,} values.")
        if self.text_bytes > MAX_EXPANDED:
            limit = f"the limit of {MAX_EXPANDED // 2**20} MiB"
            raise Malformed(event.start_mark, f"with its aliases expanded, the file's text is longer than {limit}.")
