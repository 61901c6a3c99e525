"""The field types from which every input is declared. Files, JSON bodies and forms all pass through `Entry.parse`."""

import math
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

from turnwell import quantities
from turnwell.errors import FieldErrors, quoted, suggest_names
from turnwell.numbers import refuse_ambiguous, refuse_ambiguous_decimal

MAX_TEXT = 64 * 1024
MAX_COUNT = 1_000_000
MAX_ERRORS = 100
MAX_ITEMS = 40_000  # in the lists and mappings of one entry, together
MAX_SPLIT = 2 * 2**20
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
_QUOTING = re.compile(r"""'[^']*+'|"(?:[^"\\]|\\.)*+"?|\\[ \t]*+\r?\n|\\.""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"&&|\|\|?|;|>>?|<|&(?!\S)")
_SECOND_COMMAND = re.compile(r"[\r\n](?![\r\n])[ \t]*+[^\s-]")  # a line that starts with an option continues the last
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_NO_SHELL = "No shell runs a command. Put shell code in a workload's `script`, or else in `sh -c '...'`."
_TEXT_TYPES = "string", "integer", "boolean"  # what `parse_text` takes
_NUMBER = r"[0-9.]+([eE][+-]?[0-9]+)?"

_FEW = 1000  # items or errors, which cost too little to guard against
_errors_so_far: ContextVar[int] = ContextVar("errors_so_far")
_left_to_split: ContextVar[int] = ContextVar("left_to_split")

JsonSchema = dict[str, Any]


@dataclass(frozen=True)
class DescribedValidator(BeforeValidator):
    """A validator that also says, as JSON Schema, what it takes. `shape` is given the schema of what it gives."""

    shape: Callable[[JsonSchema], JsonSchema] = dict

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> JsonSchema:
        return self.shape(handler(schema))


def described_validator(read: Callable[[Any], Any], **keywords: Any) -> BeforeValidator:
    return DescribedValidator(read, shape=lambda inner: inner | keywords)


class Spec(BaseModel):
    """Input with a fixed set of fields. Field names match in any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # Where true, null means "not given". Otherwise it is kept, and means "clear this".
    null_is_absent: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > _FEW:
            raise ValueError(f"This has {len(data):,} fields, which is far more than there are.")
        folded, items = {}, 0
        for key, value in data.items():
            name = key.strip().lower()
            if isinstance(value, list | dict):
                items += len(value)
                if len(value) > _FEW and len(value) > (most := _most_items(cls, name, value)):
                    raise _too_long(name, len(value), most)
            if name not in cls.model_fields:
                name = key.encode(errors="replace").decode()
            if name in folded:
                raise ValueError(f"{quoted(name)} is given twice.")
            if value is not None or not cls.null_is_absent or name not in cls.model_fields:
                folded[name] = value
        if items > MAX_ITEMS:
            raise ValueError(f"Together its lists have more than the limit of {MAX_ITEMS:,} entries.")
        return folded

    @model_validator(mode="wrap")
    @classmethod
    def _unless_hopeless(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """pydantic would gather every error, at over a kilobyte each. Only the first are shown."""
        if _errors_so_far.get(0) > _FEW:
            raise PydanticCustomError("unchecked", "This was not checked, after so many errors")
        try:
            return validate(data)
        except ValidationError as error:
            if (so_far := _errors_so_far.get(None)) is not None:
                _errors_so_far.set(so_far + error.error_count())
            raise

    @classmethod
    def parse(cls, data: object) -> Self:
        counting = _errors_so_far.set(0)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = FieldErrors()
            for detail in error.errors(include_url=False)[:MAX_ERRORS]:
                path = ".".join(str(part)[:100] for part in detail["loc"] if part != "[key]")
                problems.add(path, cls._explain(detail))
            problems.raise_if_any()
            raise
        finally:
            _errors_so_far.reset(counting)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the named fields that the input had, nulls included."""
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}

    def given_under(self, parent: str, *names: str) -> dict[str, Any]:
        """Like `given`, for a nested entry, with keys such as `node_cpu`. A null parent clears them all."""
        if parent not in self.model_fields_set:
            return {}
        nested = getattr(self, parent)
        values = nested.given(*names) if nested else dict.fromkeys(names)
        return {f"{parent}_{name}": value for name, value in values.items()}

    @classmethod
    def _explain(cls, detail: Any) -> str:
        context = detail.get("ctx", {})
        match detail["type"]:
            case "value_error":
                return str(context["error"])
            case "extra_forbidden":
                *parents, name = detail["loc"]
                return f"Unknown field {quoted(name)}. {suggest_names(name, cls._entry_at(parents).model_fields)}"
            case "missing":
                return "This field is required."
            case "model_type" | "dict_type":
                return "Expected a mapping, with lines like `name: value`."
            case "list_type":
                return "Expected a list."
            case "too_long":
                return f"At most {context['max_length']} entries are allowed."
            case "too_short" | "string_too_short":
                return "This must not be empty."
            case "literal_error" | "enum":
                return f"{quoted(detail['input'])} is not allowed here. Choose {context['expected']}."
        return f"{detail['msg']}."

    @classmethod
    def _entry_at(cls, path: list[Any]) -> type["Spec"]:
        entry: type[Spec] = cls
        parts = iter(path)
        for part in parts:
            if part in entry.model_fields:
                annotation = entry.model_fields[part].annotation
                entry = next(_entries_in(annotation), entry)
                if "dict[" in str(annotation):
                    next(parts, None)  # a key that the user chose, not a field
        return entry


def _most_items(entry: type[Spec], name: str, value: object) -> int:
    """pydantic checks each item before it counts them."""
    usual = 10_000 if isinstance(value, dict) else 25_000
    return min(_lengths_in(entry.model_fields.get(name)), default=usual)


def _lengths_in(annotation: Any) -> Iterator[int]:
    if isinstance(annotation, FieldInfo):
        yield from (each.max_length for each in annotation.metadata if hasattr(each, "max_length"))
        yield from _lengths_in(annotation.annotation)
    elif get_origin(annotation) not in (list, dict):
        for argument in get_args(annotation):
            yield from _lengths_in(argument)


def _too_long(name: str, length: int, most: int) -> ValidationError:
    context = {"field_type": "List", "max_length": most, "actual_length": length}
    return ValidationError.from_exception_data(
        "", [{"type": "too_long", "loc": (name,), "input": None, "ctx": context}]
    )


def _entries_in(annotation: Any) -> Iterator[type[Spec]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _entries_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Spec):
        yield annotation


def parse_text(value: object, limit: int = MAX_TEXT) -> str:
    if isinstance(value, bool | int):
        return str(value).lower()
    if value is None or isinstance(value, float):
        raise ValueError('Put this value in quotes, so that it stays exactly as typed. Empty text is "".')
    if not isinstance(value, str):
        raise ValueError("Expected text. Put it in quotes if it holds a colon or brackets.")
    if len(value) > limit:
        raise ValueError(f"This has {len(value):,} characters; the limit is {limit:,}.")
    if re.search("[\x00\ud800-\udfff]", value):
        raise ValueError("This holds a NUL or another character that is not text.")
    return value


def multiline_text(limit: int = MAX_TEXT) -> BeforeValidator:
    return described_validator(lambda value: parse_text(value, limit), type=list(_TEXT_TYPES), maxLength=limit)


def single_line(limit: int) -> BeforeValidator:
    def check(value: object) -> str:
        text = parse_text(value, limit).strip()
        if re.search("[\x00-\x1f\x7f-\x9f]", text):
            raise ValueError("This must be one line, without control characters.")
        return text

    return described_validator(check, type=list(_TEXT_TYPES), maxLength=limit)


def matches_pattern(pattern: str, advice: str) -> BeforeValidator:
    def check(value: object) -> str:
        if value is None:
            raise ValueError("This must not be empty.")
        text = parse_text(value).strip()
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{quoted(text)} is not {advice}.")
        return text

    def shape(inner: JsonSchema) -> JsonSchema:
        samples = {"integer": "1", "boolean": "true"}
        others = [kind for kind, sample in samples.items() if re.fullmatch(pattern, sample, re.ASCII)]
        return inner | {"type": ["string", *others], "pattern": f"^(?:{pattern})$"}

    return DescribedValidator(check, shape=shape)


def parse_integer(value: object, low: int, high: int) -> int:
    match = re.fullmatch(r"([+-]?[0-9]{1,18})(\.0*)?", str(value).strip())
    if not match or not low <= int(match[1]) <= high:
        raise ValueError(f"{quoted(value)} is not a whole number from {low:,} to {high:,}.")
    return int(match[1])


def parse_typed_integer(value: object, low: int, high: int) -> int:
    """Like `parse_integer`, for what a person may have written."""
    if isinstance(value, str):
        refuse_ambiguous(value.strip(), max(high, -low), is_whole=True)
    return parse_integer(value, low, high)


def whole_number(low: int, high: int = MAX_COUNT) -> BeforeValidator:
    digits = r"^[+-]?[0-9]+(\.0*)?$"
    return described_validator(
        lambda value: parse_typed_integer(value, low, high),
        type=["integer", "string"],
        minimum=low,
        maximum=high,
        pattern=digits,
    )


def parse_number(value: object) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{quoted(value)} is not a finite number.")


def decimal_number(low: float = -math.inf, high: float = math.inf) -> BeforeValidator:
    def check(value: object) -> float:
        refuse_ambiguous_decimal(value, max(high, -low))
        if not low <= (found := parse_number(value)) <= high:
            raise ValueError(f"{quoted(value)} is not a number from {low:g} to {high:g}.")
        return found

    bounds = {name: bound for name, bound in {"minimum": low, "maximum": high}.items() if math.isfinite(bound)}
    return described_validator(check, type=["number", "string"], pattern=f"^[+-]?{_NUMBER}$", **bounds)


def parse_boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{quoted(value)} is neither true nor false.")
    return text in ("true", "yes", "on")


def _unescape(match: re.Match[str]) -> str:
    """The escapes that a shell knows and shlex does not: a continued line, and \\$ and \\` in double quotes."""
    if match[0].startswith('"'):
        return re.sub(r"(?s)\\(.)", lambda pair: {"\n": "", "$": "$", "`": "`"}.get(pair[1], pair[0]), match[0])
    if match[0].startswith("\\") and match[0].endswith("\n"):
        return ""
    return match[0]


def _refuse_shell_code(text: str, *, is_command: bool) -> None:
    """The program would get the rest as arguments, might ignore them, and would succeed with half of the work done."""
    unquoted = _QUOTING.sub("_", text).strip()
    if operator := _SHELL_OPERATOR.search(unquoted):
        raise ValueError(
            f"The `{operator[0]}` would reach the program as an argument. {_NO_SHELL} If it is meant as text, quote it."
        )
    if is_command and _SECOND_COMMAND.search(unquoted):
        raise ValueError(
            f"Its lines would be joined into one program's arguments. {_NO_SHELL} "
            "To continue a line, end it with a backslash."
        )


def _starts_with_program(words: list[str]) -> list[str]:
    """Refuses a first word that only a shell could make sense of. A path can have spaces."""
    program = words[0].strip() if words else ""
    if _ASSIGNMENT.match(program):
        raise ValueError(
            f"{quoted(program)} would be taken for the program's name. Set variables in `env`. {_NO_SHELL}"
        )
    if len(program.split(maxsplit=1)) > 1 and ("/" not in program or _SHELL_OPERATOR.search(program)):
        raise ValueError(
            f"All of {quoted(program)} would be taken for the program's name. Give each word by itself. {_NO_SHELL}"
        )
    return words


@contextmanager
def limit_word_splitting() -> Iterator[None]:
    """Limits the commands that are given as text, since splitting is slow and a word takes 60 bytes."""
    limiting = _left_to_split.set(MAX_SPLIT)
    try:
        yield
    finally:
        _left_to_split.reset(limiting)


def _words(value: object, *, is_command: bool = False) -> object:
    if isinstance(value, list):
        return value
    if isinstance(value, str) and len(value) <= MAX_TEXT and (left := _left_to_split.get(None)) is not None:
        _left_to_split.set(left - len(value))
        if len(value) > left:
            raise ValueError(f"One request can have {MAX_SPLIT // 2**20} MiB of text to split into words. Give lists.")
    try:
        text = _QUOTING.sub(_unescape, parse_text(value))
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"This cannot be split into words: {str(error).lower()}. Mend it, or give a list.") from None
    _refuse_shell_code(text, is_command=is_command)
    return words


def wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def require_secure_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
        if parts.hostname and parts.port != 0 and (parts.scheme == "https" or is_local):
            return url
    except ValueError:
        pass
    raise ValueError(f"{quoted(url)} is not an https address. Only loopback may do without TLS.")


def parse_timestamp(value: object) -> datetime:
    """Without a zone, if it names none."""
    try:
        moment = datetime.fromisoformat(parse_text(value, 100).strip())
        if 1970 <= moment.year < 9000:
            return moment
    except ValueError:
        pass
    raise ValueError(f"{quoted(value)} is not a date or a time. Write it like 2027-03-31 or 2027-03-31T17:00+01:00.")


def _moment(value: object) -> datetime:
    moment = parse_timestamp(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _within_total(value: Any) -> Any:
    texts = [*value, *value.values()] if isinstance(value, dict) else value
    if sum(len(text.encode()) for text in texts) > 2 * MAX_TEXT:
        raise ValueError(f"Together these are longer than the limit of {2 * MAX_TEXT // 1024} KiB.")
    return value


def _quantity(
    parse: Callable[[object], int], show: Callable[[int], str], pattern: str, examples: str, **numbers: int
) -> tuple[Any, Any, Any]:
    """`numbers` are the bounds of a bare one, where that is taken."""
    schema = {"type": ["string", "number"] if numbers else "string", "pattern": f"^(?:{pattern})$", **numbers}
    return BeforeValidator(parse), PlainSerializer(show), WithJsonSchema(schema | {"examples": examples.split()})


_BYTES = rf"\+?[0-9,]*{_NUMBER} ?([kMGTPE]|[KMGTPEkmgtpe][iI][bB]?)?"
_BYTE_BOUNDS = {"minimum": quantities.MIN_MEMORY, "maximum": quantities.MAX_MEMORY}
_SPANS = r"([0-9]+(\.[0-9]+)? ?[dhmsDHMS][A-Za-z]* ?)+"
_CPU = _quantity(quantities.parse_cpu, quantities.format_cpu, rf"\+?{_NUMBER} ?m?", "4 500m", exclusiveMinimum=0)
_MEMORY = _quantity(quantities.parse_memory, quantities.format_memory, _BYTES, "16Gi 512Mi", **_BYTE_BOUNDS)
_SIZE = _quantity(quantities.parse_size, quantities.format_memory, _BYTES, "100Gi 2Ti", **_BYTE_BOUNDS)
_DURATION = _quantity(quantities.parse_duration, quantities.format_duration, _SPANS, "4h 30m 2d")
_DURATION_OR_ZERO = _quantity(
    quantities.parse_duration_or_zero, quantities.format_duration, f"0+|{_SPANS}", "10m 0s", minimum=0, maximum=0
)

any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def word_list_up_to(most: int) -> BeforeValidator:
    def read(value: object) -> object:
        if not isinstance(value, str):
            return value
        if len(words := value.replace(",", " ").split(maxsplit=most)) > most:
            raise ValueError(f"This has more than {most:,} entries.")
        return words

    return described_validator(read, type=["array", "string"])


word_list = word_list_up_to(_FEW)
one_or_list = described_validator(wrap_in_list, type=["array", "string"])

timestamp_schema = WithJsonSchema({"type": "string", "examples": ["2027-03-31", "2027-03-31T17:00+01:00"]})

Timestamp = Annotated[datetime, BeforeValidator(_moment), timestamp_schema]  # in UTC, unless it says otherwise
Name = Annotated[
    str, matches_pattern(NAME_PATTERN, "a name: use up to 63 letters, digits, - and _, with no - or _ first")
]
Names = Annotated[list[Name], one_or_list, Field(min_length=1, max_length=20)]
Title = Annotated[str, single_line(200)]
NAME_HELP = "Up to 63 letters, digits, - and _. It matches in any letter case."
TITLE_HELP = "What people see beside the name. It can change."
Text = Annotated[str, multiline_text()]
Count = Annotated[int, whole_number(0)]
Flag = Annotated[
    bool, described_validator(parse_boolean, type=["boolean", "string"], pattern="^(?:true|false|yes|no|on|off)$")
]
Cpu = Annotated[int, *_CPU]
Memory = Annotated[int, *_MEMORY]
Size = Annotated[int, *_SIZE]
Duration = Annotated[int, *_DURATION]
DurationOrZero = Annotated[int, *_DURATION_OR_ZERO]
Words = Annotated[
    list[Text],
    described_validator(_words, type=["array", *_TEXT_TYPES]),
    Field(max_length=4096),
    AfterValidator(_within_total),
]
CommandWords = Annotated[
    list[Text],
    described_validator(partial(_words, is_command=True), type=["array", *_TEXT_TYPES]),
    Field(max_length=4096),
    AfterValidator(_within_total),
    AfterValidator(_starts_with_program),
]
VariableName = Annotated[
    str,
    matches_pattern(
        r"[A-Za-z_][A-Za-z0-9_.-]{0,252}", "a variable's name: use letters, digits and _, with no digit first"
    ),
]
Variables = Annotated[dict[VariableName, Text], Field(max_length=1000), AfterValidator(_within_total)]

Shape = JsonSchema  # MOVED

reading = described_validator  # MOVED

prose = multiline_text  # MOVED

line = single_line  # MOVED

matching = matches_pattern  # MOVED

whole = whole_number  # MOVED

number = decimal_number  # MOVED

as_text = parse_text  # MOVED

as_whole = parse_integer  # MOVED

as_number = parse_number  # MOVED

as_flag = parse_boolean  # MOVED

as_moment = parse_timestamp  # MOVED

Moment = Timestamp  # MOVED

a_time = timestamp_schema  # MOVED

one_request = limit_word_splitting  # MOVED

spaced = word_list  # MOVED

spaced_up_to = word_list_up_to  # MOVED

or_one = one_or_list  # MOVED
