"""Reads the YAML (or JSON) files that people write.

Every scalar but null is kept as the text that was typed, and the field that receives it decides what it means. So
`010`, `1.10` and `no` reach an environment variable unchanged. Hyperparameters have no such field, so an experiment's
file is read `typed`, by the rules of YAML 1.2.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from turnwell.errors import Invalid, quoted

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000

_NULLS = ("", "~", "null", "Null", "NULL")
# Word processors and web pages put no-break spaces before and after keys, which YAML takes for part of them.
_ODD_SPACING = re.compile(r"^(?:[ \xa0]|-(?=[ \xa0]))*+(?:[\w./-]++:[ \xa0]+)?", re.MULTILINE)


def read_document(data: bytes, *, typed: bool = False) -> Any:
    text = _ODD_SPACING.sub(lambda match: match[0].replace("\xa0", " "), decode(data, MAX_BYTES))
    try:
        documents = [document for document in _Builder(text, typed).documents() if document is not None]
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = "a tab is used to indent; use spaces" if "'\\t'" in str(error.problem) else error.problem
        raise _at(mark, f"this is not valid YAML: {problem}.") from None
    except YAMLError as error:
        raise Invalid.at("", f"The file is not valid YAML: {str(error).splitlines()[0]}.") from None
    if not documents:
        raise Invalid.at("", "The file is empty.")
    if len(documents) > 1:
        raise Invalid.at("", f"The file holds {len(documents)} YAML documents. Keep one to a file.")
    return documents[0]


def write_document(document: object) -> str:
    """YAML that `read_document` reads back with the same meaning."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    # Unescaped, YAML would take some characters for line ends, and `read_document` a no-break space for a slip.
    is_plain = not re.search("[\x85\xa0\u2028\u2029]", json.dumps(document, ensure_ascii=False, default=str))
    yaml.default_flow_style, yaml.width, yaml.allow_unicode = False, 120, is_plain
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def decode(data: bytes, max_bytes: int) -> str:
    """The text of a file as editors and spreadsheets save it, with plain line ends."""
    if len(data) > max_bytes:
        raise Invalid.at("", f"The file is larger than the limit of {max_bytes // 2**20} MiB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub("\r+\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig")).rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid.at("", f"Line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def inert(cell: str) -> str:
    """For a CSV that is written: a spreadsheet would run text that looks like a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdecimal()
    return f"'{cell}" if is_formula else cell


def _at(mark: Any, problem: str) -> Invalid:
    return Invalid.at("", f"Line {mark.line + 1}, column {mark.column + 1}: {problem}")


def _typed(text: str) -> Any:
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", text):
        return float(text.replace(".", ""))
    if len(text) > 100:
        return text
    if re.fullmatch(r"0x[0-9a-fA-F]+|0o[0-7]+", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?[0-9]+(_[0-9]+)*", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(_[0-9]+)*(\.[0-9]*)?)([eE][-+]?[0-9]+)?", text) else text


class _Builder:
    """Builds values from the parser's events, counting as it goes, so that no bomb is ever expanded."""

    def __init__(self, text: str, typed: bool) -> None:
        self.typed = typed
        self.events: Iterator[Any] = iter(YAML(typ="safe", pure=True).parse(text))
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.count = 0

    def documents(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, events.DocumentStartEvent):
                yield self.value(next(self.events), depth=0)

    def value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        if depth > MAX_DEPTH:
            raise _at(event.start_mark, f"the file is nested deeper than the limit of {MAX_DEPTH}.")
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise _at(
                    event.start_mark, f"no anchor is named {quoted(event.anchor)}. Quote text that starts with *."
                )
            value, size = self.anchors[event.anchor]
            self.add(size, event)
            return value
        before = self.count
        if isinstance(event, events.ScalarEvent):
            self.add(1 + len(event.value) // 100, event)
            is_plain = event.implicit[0] and not event.style
            value = None if is_plain and event.value in _NULLS else event.value
            if value and self.typed and not is_key and (is_plain or str(event.tag).endswith((":float", ":int"))):
                value = _typed(value)
        else:
            self.add(1, event)
            if isinstance(event, events.SequenceStartEvent):
                value = [self.value(item, depth + 1) for item in self.children()]
            else:
                value = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.count - before)
        return value

    def mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for event in self.children():
            key = self.value(event, depth, is_key=True)
            if not isinstance(key, str):
                raise _at(event.start_mark, "a key must be text. Quote a value that starts with { or [.")
            value = self.value(next(self.events), depth)
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _at(event.start_mark, "<< needs a mapping to merge.")
                    merged = source | merged
            elif key in own:
                raise _at(event.start_mark, f"{quoted(key)} is given twice.")
            else:
                own[key] = value
        return merged | own

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), events.CollectionEndEvent):
            yield event

    def add(self, size: int, event: Any) -> None:
        self.count += size
        if self.count > MAX_VALUES:
            raise _at(event.start_mark, f"the file holds more than the limit of {MAX_VALUES:,} values.")
