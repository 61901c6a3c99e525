"""`Spec`, and the field types from which every input is declared.

Files, JSON bodies and forms all pass through `Spec.parse`. The `parse_*` functions check one value, the validator
factories wrap them for pydantic and describe them in JSON Schema, and the annotated types at the end combine those.
"""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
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
    GetJsonSchemaHandler,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError

from turnwell import quantities
from turnwell.ambiguous_numbers import refuse_ambiguous, refuse_ambiguous_decimal
from turnwell.errors import FieldErrors, Invalid, quoted, suggest_names
from turnwell.gpu_amounts import GPUS_PATTERN, MAX_GPUS, parse_gpus

MAX_TEXT = 64 * 1024
MAX_COUNT = 1_000_000
MAX_ERRORS = 100
MAX_ITEMS = 40_000  # In all the lists and mappings of one spec together.
MAX_SPLIT = 2 * 2**20  # Characters of command text that one request may have split into words.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
NAME_HELP = "Up to 63 letters, digits, - and _. It matches in any letter case."
TITLE_HELP = "What people see beside the name. It can change."

_QUOTED_OR_ESCAPED = re.compile(r"""'[^']*+'|"(?:[^"\\]|\\.)*+"?|\\[ \t]*+\r?\n|\\.""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"&&|\|\|?|;|>>?|<|&(?!\S)")
# A line that starts with an option continues the line before it, so it is not a second command.
_SECOND_COMMAND = re.compile(r"[\r\n](?![\r\n])[ \t]*+[^\s-]")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_NO_SHELL = "No shell runs a command. Put shell code in a workload's `script`, or else in `sh -c '...'`."
_TEXT_TYPES = "string", "integer", "boolean"  # The JSON types that `parse_text` accepts.
_NUMBER_PATTERN = r"[0-9.]+([eE][+-]?[0-9]+)?"

_GUARD_THRESHOLD = 1000  # Up to this many items or errors cost too little to guard against.
_error_count: ContextVar[int] = ContextVar("error_count")
_split_budget: ContextVar[int] = ContextVar("split_budget")

JsonSchema = dict[str, Any]


class Spec(BaseModel):
    """Input with a fixed set of fields. Field names match in any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # Where this is true, null means "not given". Otherwise a null is kept, and means "clear this field".
    null_is_absent: ClassVar[bool] = False

    @classmethod
    def parse(cls, data: object) -> Self:
        """Validates the input, or raises an `Invalid` with a plain message for each wrong field."""
        reset_token = _error_count.set(0)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            errors = FieldErrors()
            for detail in error.errors(include_url=False)[:MAX_ERRORS]:
                path = ".".join(str(part)[:100] for part in detail["loc"] if part != "[key]")
                errors.add(path, cls._error_message(detail))
            raise Invalid(errors.errors) from error
        finally:
            _error_count.reset(reset_token)

    def given(self, *names: str) -> dict[str, Any]:
        """The values of those named fields that the input had, nulls included."""
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}

    def given_under(self, parent: str, *names: str) -> dict[str, Any]:
        """Like `given`, for a nested spec, with keys such as `node_cpu`. A null parent clears all its fields."""
        if parent not in self.model_fields_set:
            return {}
        nested = getattr(self, parent)
        values = nested.given(*names) if nested else dict.fromkeys(names)
        return {f"{parent}_{name}": value for name, value in values.items()}

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        """Lowercases the field names, and refuses oversized input before pydantic spends time on it."""
        if not isinstance(data, dict):
            return data
        if len(data) > _GUARD_THRESHOLD:
            raise ValueError(f"This has {len(data):,} fields, which is far more than there are.")
        fields = cls.model_fields
        normalized = {}
        item_count = 0
        for key, value in data.items():
            name = key.strip().lower()
            if isinstance(value, list | dict):
                item_count += len(value)
                if len(value) > _GUARD_THRESHOLD:
                    _check_length(name, value, fields.get(name))
            if name not in fields:
                name = key.encode(errors="replace").decode()
            if name in normalized:
                raise ValueError(f"{quoted(name)} is given twice.")
            if value is not None or not cls.null_is_absent or name not in fields:
                normalized[name] = value
        if item_count > MAX_ITEMS:
            raise ValueError(f"Together its lists have more than the limit of {MAX_ITEMS:,} entries.")
        return normalized

    @model_validator(mode="wrap")
    @classmethod
    def _stop_after_many_errors(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """pydantic would collect every error, at over a kilobyte each, although only the first ones are shown."""
        if _error_count.get(0) > _GUARD_THRESHOLD:
            raise PydanticCustomError("unchecked", "This was not checked, after so many errors")
        try:
            return validate(data)
        except ValidationError as error:
            count = _error_count.get(None)
            if count is not None:
                _error_count.set(count + error.error_count())
            raise

    @classmethod
    def _error_message(cls, detail: ErrorDetails) -> str:
        context = detail.get("ctx", {})
        match detail["type"]:
            case "value_error":
                return str(context["error"])
            case "extra_forbidden":
                *parents, name = detail["loc"]
                return f"Unknown field {quoted(name)}. {suggest_names(str(name), cls._spec_at(parents).model_fields)}"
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
    def _spec_at(cls, path: Sequence[str | int]) -> type["Spec"]:
        """The class of the nested spec at the path of a pydantic error."""
        spec: type[Spec] = cls
        parts = iter(path)
        for part in parts:
            if isinstance(part, str) and part in spec.model_fields:
                annotation = spec.model_fields[part].annotation
                spec = next(_specs_in(annotation), spec)
                if "dict[" in str(annotation):
                    next(parts, None)  # The next part is a key that the user chose, not a field.
        return spec


def _specs_in(annotation: object) -> Iterator[type[Spec]]:
    if get_args(annotation):
        for argument in get_args(annotation):
            yield from _specs_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Spec):
        yield annotation


def _check_length(name: str, value: list[Any] | dict[str, Any], field: FieldInfo | None) -> None:
    """Refuses a long list or mapping early. pydantic would validate every item before it counted them."""
    default_limit = 10_000 if isinstance(value, dict) else 25_000
    limit = min(_max_lengths_in(field), default=default_limit)
    if len(value) > limit:
        context = {"field_type": "List", "max_length": limit, "actual_length": len(value)}
        raise ValidationError.from_exception_data(
            "", [{"type": "too_long", "loc": (name,), "input": None, "ctx": context}]
        )


def _max_lengths_in(annotation: object) -> Iterator[int]:
    if isinstance(annotation, FieldInfo):
        yield from (constraint.max_length for constraint in annotation.metadata if hasattr(constraint, "max_length"))
        yield from _max_lengths_in(annotation.annotation)
    elif get_origin(annotation) not in (list, dict):
        for argument in get_args(annotation):
            yield from _max_lengths_in(argument)


# Parsers of single values. Each raises a `ValueError` whose message is for the user.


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


def parse_integer(value: object, low: int, high: int) -> int:
    match = re.fullmatch(r"([+-]?[0-9]{1,18})(\.0*)?", str(value).strip())
    if not match or not low <= int(match[1]) <= high:
        raise ValueError(f"{quoted(value)} is not a whole number from {low:,} to {high:,}.")
    return int(match[1])


def parse_typed_integer(value: object, low: int, high: int) -> int:
    """Like `parse_integer`, for a value that a person may have typed, in which 20.000 is ambiguous."""
    if isinstance(value, str):
        refuse_ambiguous(value.strip(), max(high, -low), is_whole=True)
    return parse_integer(value, low, high)


def parse_number(value: object) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        parsed = float(value)  # type: ignore[arg-type]
        if math.isfinite(parsed) and not isinstance(value, bool):
            return parsed
    raise ValueError(f"{quoted(value)} is not a finite number.")


def parse_boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{quoted(value)} is neither true nor false.")
    return text in ("true", "yes", "on")


def parse_timestamp(value: object) -> datetime:
    """The result is naive if the text names no time zone."""
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(parse_text(value, 100).strip())
        if 1970 <= timestamp.year < 9000:
            return timestamp
    raise ValueError(f"{quoted(value)} is not a date or a time. Write it like 2027-03-31 or 2027-03-31T17:00+01:00.")


def _parse_timestamp_in_utc(value: object) -> datetime:
    timestamp = parse_timestamp(value)
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC)


def require_secure_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
        if parts.hostname and parts.port != 0 and (parts.scheme == "https" or is_local):
            return url
    raise ValueError(f"{quoted(url)} is not an https address. Only loopback may do without TLS.")


def wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _check_total_size(value: list[str] | dict[str, str]) -> list[str] | dict[str, str]:
    texts = [*value, *value.values()] if isinstance(value, dict) else value
    if sum(len(text.encode()) for text in texts) > 2 * MAX_TEXT:
        raise ValueError(f"Together these are longer than the limit of {2 * MAX_TEXT // 1024} KiB.")
    return value


# Commands and arguments. Text is split into words as a shell would split it, but no shell ever runs it.


@contextmanager
def limit_word_splitting() -> Iterator[None]:
    """Limits the command text of one request, since splitting is slow and every word takes 60 bytes of memory."""
    reset_token = _split_budget.set(MAX_SPLIT)
    try:
        yield
    finally:
        _split_budget.reset(reset_token)


def _split_words(value: object, *, is_command: bool = False) -> object:
    if isinstance(value, list):
        return value
    budget = _split_budget.get(None)
    if budget is not None and isinstance(value, str) and len(value) <= MAX_TEXT:
        _split_budget.set(budget - len(value))
        if len(value) > budget:
            raise ValueError(f"One request can have {MAX_SPLIT // 2**20} MiB of text to split into words. Give lists.")
    try:
        text = _QUOTED_OR_ESCAPED.sub(_unescape, parse_text(value))
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"This cannot be split into words: {str(error).lower()}. Mend it, or give a list.") from None
    _refuse_shell_code(text, is_command=is_command)
    return words


def _unescape(match: re.Match[str]) -> str:
    """Resolves the shell escapes that shlex does not know: a continued line, and \\$ and \\` in double quotes."""
    text = match[0]
    if text.startswith('"'):
        replacements = {"\n": "", "$": "$", "`": "`"}
        return re.sub(r"(?s)\\(.)", lambda escape: replacements.get(escape[1], escape[0]), text)
    if text.startswith("\\") and text.endswith("\n"):
        return ""
    return text


def _refuse_shell_code(text: str, *, is_command: bool) -> None:
    """The program would get a second command as arguments, might ignore them, and succeed with half the work done."""
    unquoted = _QUOTED_OR_ESCAPED.sub("_", text).strip()
    operator = _SHELL_OPERATOR.search(unquoted)
    if operator:
        raise ValueError(
            f"The `{operator[0]}` would reach the program as an argument. {_NO_SHELL} If it is meant as text, quote it."
        )
    if is_command and _SECOND_COMMAND.search(unquoted):
        raise ValueError(
            f"Its lines would be joined into one program's arguments. {_NO_SHELL} "
            "To continue a line, end it with a backslash."
        )


def _check_program(words: list[str]) -> list[str]:
    """Refuses a first word that only a shell could make sense of. A path may have spaces."""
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


# Validator factories.


@dataclass(frozen=True)
class DescribedValidator(BeforeValidator):
    """A validator that describes its input in JSON Schema. `shape` turns the schema of its output into that."""

    shape: Callable[[JsonSchema], JsonSchema] = dict

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchema:
        return self.shape(handler(schema))


def described_validator(validate: Callable[[Any], Any], **schema_keywords: Any) -> BeforeValidator:
    return DescribedValidator(validate, shape=lambda schema: schema | schema_keywords)


def multiline_text(limit: int = MAX_TEXT) -> BeforeValidator:
    return described_validator(lambda value: parse_text(value, limit), type=list(_TEXT_TYPES), maxLength=limit)


def single_line(limit: int) -> BeforeValidator:
    def validate(value: object) -> str:
        text = parse_text(value, limit).strip()
        if re.search("[\x00-\x1f\x7f-\x9f]", text):
            raise ValueError("This must be one line, without control characters.")
        return text

    return described_validator(validate, type=list(_TEXT_TYPES), maxLength=limit)


def matches_pattern(pattern: str, advice: str) -> BeforeValidator:
    """`advice` completes the sentence "'x' is not ..."."""

    def validate(value: object) -> str:
        if value is None:
            raise ValueError("This must not be empty.")
        text = parse_text(value).strip()
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{quoted(text)} is not {advice}.")
        return text

    def describe(schema: JsonSchema) -> JsonSchema:
        samples = {"integer": "1", "boolean": "true"}
        other_types = [json_type for json_type, sample in samples.items() if re.fullmatch(pattern, sample, re.ASCII)]
        return schema | {"type": ["string", *other_types], "pattern": f"^(?:{pattern})$"}

    return DescribedValidator(validate, shape=describe)


def whole_number(low: int, high: int = MAX_COUNT) -> BeforeValidator:
    return described_validator(
        lambda value: parse_typed_integer(value, low, high),
        type=["integer", "string"],
        minimum=low,
        maximum=high,
        pattern=r"^[+-]?[0-9]+(\.0*)?$",
    )


def decimal_number(low: float = -math.inf, high: float = math.inf) -> BeforeValidator:
    def validate(value: object) -> float:
        refuse_ambiguous_decimal(value, max(high, -low))
        parsed = parse_number(value)
        if not low <= parsed <= high:
            raise ValueError(f"{quoted(value)} is not a number from {low:g} to {high:g}.")
        return parsed

    bounds = {name: bound for name, bound in (("minimum", low), ("maximum", high)) if math.isfinite(bound)}
    return described_validator(validate, type=["number", "string"], pattern=f"^[+-]?{_NUMBER_PATTERN}$", **bounds)


def word_list_up_to(max_words: int) -> BeforeValidator:
    """Accepts a list, or text whose items are separated by spaces or commas."""

    def validate(value: object) -> object:
        if not isinstance(value, str):
            return value
        words = value.replace(",", " ").split(maxsplit=max_words)
        if len(words) > max_words:
            raise ValueError(f"This has more than {max_words:,} entries.")
        return words

    return described_validator(validate, type=["array", "string"])


def _quantity(
    parse: Callable[[object], int], serialize: Callable[[int], str], pattern: str, examples: str, **number_bounds: int
) -> tuple[BeforeValidator, PlainSerializer, WithJsonSchema]:
    """The annotations of a quantity. With `number_bounds`, its schema also allows a bare number within them."""
    schema = {
        "type": ["string", "number"] if number_bounds else "string",
        "pattern": f"^(?:{pattern})$",
        **number_bounds,
        "examples": examples.split(),
    }
    return BeforeValidator(parse), PlainSerializer(serialize), WithJsonSchema(schema)


_CPU_PATTERN = rf"\+?{_NUMBER_PATTERN} ?m?"
_BYTE_WORD = "[A-Za-z]*[bB][yY][tT][eE][sS]?"
_BYTES_PATTERN = rf"\+?[0-9,]*{_NUMBER_PATTERN} ?([kMGTPE]|[KMGTPEkmgtpe][iI]|[KMGTPEkmgtpe]?[iI]?[bB]|{_BYTE_WORD})?"
_CLOCK_PATTERN = r"[0-9]+:[0-9]+:[0-9]+|[0-9]+-[0-9]+(:[0-9]+){0,2}"
_DURATION_PATTERN = rf"(([0-9]+(\.[0-9]+)?|\.[0-9]+) ?[wdhmsWDHMS][A-Za-z]*(,? and |, | )?)+|{_CLOCK_PATTERN}"
_BYTE_BOUNDS = {"minimum": quantities.MIN_MEMORY, "maximum": quantities.MAX_MEMORY}
_GPUS_SCHEMA = {"type": ["number", "string"], "minimum": 0, "maximum": MAX_GPUS, "pattern": f"^{GPUS_PATTERN}$"}

_CPU = _quantity(quantities.parse_cpu, quantities.format_cpu, _CPU_PATTERN, "4 500m", exclusiveMinimum=0)
_MEMORY = _quantity(
    quantities.parse_memory, quantities.format_memory, _BYTES_PATTERN, "16Gi 16GB 512Mi", **_BYTE_BOUNDS
)
_SIZE = _quantity(quantities.parse_size, quantities.format_memory, _BYTES_PATTERN, "100Gi 2Ti", **_BYTE_BOUNDS)
_DURATION = _quantity(quantities.parse_duration, quantities.format_duration, _DURATION_PATTERN, "4h 30m 2d 1w 04:00:00")
_DURATION_OR_ZERO = _quantity(
    quantities.parse_duration_or_zero,
    quantities.format_duration,
    f"0+|{_DURATION_PATTERN}",
    "10m 0s",
    minimum=0,
    maximum=0,
)

any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
word_list = word_list_up_to(_GUARD_THRESHOLD)
one_or_list = described_validator(wrap_in_list, type=["array", "string"])
timestamp_schema = WithJsonSchema({"type": "string", "examples": ["2027-03-31", "2027-03-31T17:00+01:00"]})

# Field types.

Timestamp = Annotated[datetime, BeforeValidator(_parse_timestamp_in_utc), timestamp_schema]
Name = Annotated[
    str, matches_pattern(NAME_PATTERN, "a name: use up to 63 letters, digits, - and _, with no - or _ first")
]
Names = Annotated[list[Name], one_or_list, Field(min_length=1, max_length=20)]
Title = Annotated[str, single_line(200)]
Text = Annotated[str, multiline_text()]
Count = Annotated[int, whole_number(0)]
Flag = Annotated[
    bool, described_validator(parse_boolean, type=["boolean", "string"], pattern="^(?:true|false|yes|no|on|off)$")
]
Gpus = Annotated[int | float, PlainValidator(parse_gpus), WithJsonSchema(_GPUS_SCHEMA)]
Cpu = Annotated[int, *_CPU]
Memory = Annotated[int, *_MEMORY]
Size = Annotated[int, *_SIZE]
Duration = Annotated[int, *_DURATION]
DurationOrZero = Annotated[int, *_DURATION_OR_ZERO]
Words = Annotated[
    list[Text],
    described_validator(_split_words, type=["array", *_TEXT_TYPES]),
    Field(max_length=4096),
    AfterValidator(_check_total_size),
]
CommandWords = Annotated[
    list[Text],
    described_validator(partial(_split_words, is_command=True), type=["array", *_TEXT_TYPES]),
    Field(max_length=4096),
    AfterValidator(_check_total_size),
    AfterValidator(_check_program),
]
VariableName = Annotated[
    str,
    matches_pattern(
        r"[A-Za-z_][A-Za-z0-9_.-]{0,252}", "a variable's name: use letters, digits and _, with no digit first"
    ),
]
Variables = Annotated[dict[VariableName, Text], Field(max_length=1000), AfterValidator(_check_total_size)]
