"""Reads the YAML (or JSON) files that people write.

Every scalar but null is kept as the text that was typed, and the field that receives it decides what it means. So
`010`, `1.10` and `no` reach an environment variable unchanged. Hyperparameters have no such field, so an experiment's
file is read `typed`, by the rules of YAML 1.2.
"""

import codecs
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from turnwell.errors import Invalid, quoted
from turnwell.numbers import refuse_ambiguous

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_EXPANDED = 8 * 2**20  # bytes of text as JSON, which is the most that a portal takes
MAX_JSON_VALUES = 250_000


class Malformed(Invalid):
    """A document that cannot be read. `problem` is without the place, for text that came from no file."""

    def __init__(self, mark: Any, problem: str) -> None:
        super().__init__({"": [f"Line {mark.line + 1}, column {mark.column + 1}: {problem}"]})
        self.problem = problem


class Limits(NamedTuple):
    size: int
    values: int


FILE_LIMITS = Limits(MAX_BYTES, MAX_VALUES)
SERVER_LIMITS = Limits(512 * 1024, 40_000)  # for what a server reads, since YAML is slow to


_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_TEXT_TAG = "tag:yaml.org,2002:str"
_YAML_1_1 = VersionedResolver(version=(1, 1))
_NULLS = ("", "~", "null", "Null", "NULL")
# Word processors and web pages put no-break spaces before and after keys, which YAML takes for part of them.
_ODD_SPACING = re.compile(r"^(?:[ \xa0]|-(?=[ \xa0]))*+(?:[\w./-]++:[ \xa0]+)?", re.MULTILINE)


def read_document(data: bytes, *, typed: bool = False, limits: Limits = FILE_LIMITS) -> Any:
    if "\xa0" in (text := decode_text(data, limits.size)):
        text = _ODD_SPACING.sub(lambda match: match[0].replace("\xa0", " "), text)
    try:
        documents = [each for each in _Builder(text, typed, limits.values).documents() if each is not None]
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = "a tab is used to indent; use spaces" if "'\\t'" in str(error.problem) else error.problem
        raise Malformed(mark, f"this is not valid YAML: {problem}.") from None
    except YAMLError as error:
        raise Invalid.at("", f"The file is not valid YAML: {str(error).splitlines()[0]}.") from None
    except (ValueError, OverflowError, AssertionError):  # what the parser leaves unchecked
        raise Invalid.at("", "The file is not valid YAML: an escape such as \\U, or a %YAML line, is wrong.") from None
    if not documents:
        raise Invalid.at("", "The file is empty.")
    if len(documents) > 1:
        raise Invalid.at("", f"The file holds {len(documents)} YAML documents. Keep one to a file.")
    return documents[0]


def read_json(data: bytes) -> Any:
    """Its size and depth are measured first, since 8 MiB of `[],` would be built in over 150."""
    too_deep = Invalid.at("", f"The body is nested deeper than the limit of {MAX_DEPTH}.")
    try:
        if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
            data = data.decode(encoding).encode()
        skeleton = _skeleton(data)
        if skeleton is None or len(skeleton) - skeleton.count(b"]") >= MAX_JSON_VALUES:
            is_deep = skeleton is not None and b"[" * (MAX_DEPTH + 1) in skeleton
            raise (
                too_deep
                if is_deep
                else Invalid.at("", f"The body holds more than the limit of {MAX_JSON_VALUES:,} values.")
            )
        brackets = skeleton.replace(b",", b"")
        for _ in range(MAX_DEPTH):
            brackets = brackets.replace(b"[]", b"")
        if b"[]" in brackets:
            raise too_deep
        return json.loads(data, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Invalid.at("", f"The body is not valid JSON: {error}.") from None


def _skeleton(data: bytes) -> bytes | None:
    """The commas and brackets outside strings, all brackets made square. None if there are too many strings."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_SQUARE, _NOT_MARKS)
    if marks.count(b'"') > 4 * MAX_JSON_VALUES:
        return None
    # Two quotes in a row change nothing about what is inside a string, and few others are left then.
    marks = marks.replace(b'""', b"")
    return re.sub(b'"[^"]*"?', b"", marks)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Invalid.at("", f"{quoted(key)} is given twice.")
    return mapping


class _Representer(SafeRepresenter):
    """Writes a script, or other plain text of several lines, as a block that people can read and edit."""

    def represent_text(self, text: str) -> Any:
        is_block = (
            "\n" in text and re.fullmatch(r"[!-~][ -~\n]*", text) and not re.search(r" $|\n\n\Z", text, re.MULTILINE)
        )
        # Tools that follow YAML 1.1, as PyYAML does, would read a bare `no` as false and `12:30` as 750.
        is_misread = str(_YAML_1_1.resolve(ScalarNode, text, (True, False))) != _TEXT_TAG
        return self.represent_scalar(_TEXT_TAG, text, style="|" if is_block else "'" if is_misread else None)


_Representer.add_representer(str, _Representer.represent_text)


def write_document(document: object) -> str:
    """YAML that `read_document` reads back with the same meaning."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    # Unescaped, YAML would take some characters for line ends, and `read_document` a no-break space for a slip.
    is_plain = not re.search("[\x85\xa0\u2028\u2029]", json.dumps(document, ensure_ascii=False, default=str))
    yaml.default_flow_style, yaml.width, yaml.allow_unicode = False, 120, is_plain
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def decode_text(data: bytes, max_bytes: int) -> str:
    """The text of a file as editors and spreadsheets save it, with plain line ends."""
    if len(data) > max_bytes:
        raise Invalid.at("", f"The file is larger than the limit of {max_bytes / 2**20:g} MiB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub("\r+\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig")).rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid.at("", f"Line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def escape_csv_formula(cell: str) -> str:
    """For a CSV that is written: a spreadsheet would run text that looks like a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdecimal()
    return f"'{cell}" if is_formula else cell


def _typed(text: str) -> Any:
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        return float(text.replace(".", ""))
    if len(text) > 100:
        return text
    if text.endswith(".000"):  # as a float it would pass for a whole number, and its field could no longer tell
        refuse_ambiguous(text)
    if re.fullmatch(r"0x[0-9a-fA-F]+|0o[0-7]+", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?[0-9]+(_[0-9]+)*", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(_[0-9]+)*(\.[0-9]*)?)([eE][-+]?[0-9]+)?", text) else text


class _Anchored(NamedTuple):
    value: Any
    values: int
    size: int
    height: int


class _Builder:
    """Builds values from the parser's events, counting as it goes, so that no bomb is ever expanded."""

    def __init__(self, text: str, typed: bool, max_values: int) -> None:
        self.typed, self.max_values = typed, max_values
        self.events: Iterator[Any] = iter(YAML(typ="safe", pure=True).parse(text))
        self.anchors: dict[str, _Anchored] = {}
        self.count = self.size = self.deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, events.DocumentStartEvent):
                yield self.value(next(self.events), depth=0)

    def value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise Malformed(
                    event.start_mark, f"no anchor is named {quoted(event.anchor)}. Quote text that starts with *."
                )
            known = self.anchors[event.anchor]
            self.add(event, known.values, known.size, depth + known.height)
            return known.value
        count, size, deepest, self.deepest = self.count, self.size, self.deepest, depth
        if isinstance(event, events.ScalarEvent):
            self.add(event, 1, len(json.dumps(event.value)), depth)
            is_plain = event.implicit[0] and not event.style
            value = None if is_plain and event.value in _NULLS else event.value
            if value and self.typed and not is_key and (is_plain or str(event.tag).endswith((":float", ":int"))):
                try:
                    value = _typed(value)
                except ValueError as error:
                    raise Malformed(event.start_mark, str(error)) from None
        else:
            self.add(event, 1, 0, depth)
            if isinstance(event, events.SequenceStartEvent):
                value = [self.value(item, depth + 1) for item in self.children()]
            else:
                value = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, self.count - count, self.size - size, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return value

    def mapping(self, depth: int) -> dict[str, Any]:
        sources: list[dict[str, Any]] = []
        own: dict[str, Any] = {}
        for event in self.children():
            key = self.value(event, depth, is_key=True)
            if not isinstance(key, str):
                raise Malformed(event.start_mark, "a key must be text. Quote a value that starts with { or [.")
            value = self.value(next(self.events), depth)
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise Malformed(event.start_mark, "<< needs a mapping to merge.")
                    sources.append(source)
            elif key in own:
                raise Malformed(event.start_mark, f"{quoted(key)} is given twice.")
            else:
                own[key] = value
        return {key: value for each in (*reversed(sources), own) for key, value in each.items()} if sources else own

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), events.CollectionEndEvent):
            yield event

    def add(self, event: Any, values: int, size: int, depth: int) -> None:
        self.count, self.size, self.deepest = self.count + values, self.size + size, max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise Malformed(event.start_mark, f"the file is nested deeper than the limit of {MAX_DEPTH}.")
        if self.count > self.max_values:
            raise Malformed(event.start_mark, f"the file holds more than the limit of {self.max_values:,} values.")
        if self.size > MAX_EXPANDED:
            limit = f"the limit of {MAX_EXPANDED // 2**20} MiB"
            raise Malformed(event.start_mark, f"with its aliases expanded, the file's text is longer than {limit}.")


decode = decode_text  # MOVED

PASTED = SERVER_LIMITS  # MOVED

FILE = FILE_LIMITS  # MOVED
