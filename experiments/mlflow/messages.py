"""What MLflow's client sends, within MLflow's own limits."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from django.db.models import QuerySet
from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from experiments.metrics.points import Point
from experiments.mlflow.calls import RequestMessage
from experiments.specs.fields import MAX_STEP, Id, Step
from experiments.specs.registry import AliasName, Description, ModelName
from turnwell.errors import Invalid, quoted
from turnwell.schema import NAME_HELP, Text, Title, parse_integer, parse_text, whole_number

MAX_BATCH = 1000


def _validate_key(key: str) -> str:
    if not key or not key.isprintable():
        raise ValueError(f"{quoted(key)} is not a name: it is empty, or has control characters.")
    return key


def _text_of_at_most(limit: int) -> BeforeValidator:
    return BeforeValidator(lambda value: parse_text(value, limit))


Key = Annotated[str, _text_of_at_most(250), AfterValidator(_validate_key)]
Offset = Annotated[int, whole_number(0, MAX_STEP), BeforeValidator(lambda token: token or 0)]


class Pair(RequestMessage):
    key: Key
    value: Annotated[str, _text_of_at_most(8000)] = ""


class LongPair(Pair):
    value: Text = ""


Pairs = Annotated[list[Pair], Field(max_length=MAX_BATCH)]


def as_mapping(items: Sequence[Pair]) -> dict[str, str]:
    return {item.key: item.value for item in items}


class RunRequest(RequestMessage):
    run_id: Id = Field(validation_alias=AliasChoices("run_id", "run_uuid"))


class PairRequest(RunRequest, Pair):
    pass


class Batch(RunRequest):
    metrics: Annotated[list[Any], Field(max_length=MAX_BATCH)] = []
    params: Pairs = []
    tags: Pairs = []


class NewRun(RequestMessage):
    run_name: Annotated[str, _text_of_at_most(250)] = ""
    tags: Pairs = []


class RunUpdate(RunRequest):
    status: Literal["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"] | None = None
    run_name: Annotated[str, _text_of_at_most(250)] = ""


class PagedRequest(RequestMessage):
    max_results: Annotated[int, whole_number(1, MAX_STEP)] = 25_000
    page_token: Offset = 0

    def paginate(self, rows: Sequence[Any] | QuerySet[Any], limit: int = 1000) -> tuple[list[Any], dict[str, str]]:
        """Returns one page of the rows, and the fields that the response needs to lead to the next."""
        size = min(self.max_results, limit)
        items = list(rows[self.page_token : self.page_token + size + 1])
        next_page = {"next_page_token": str(self.page_token + size)} if len(items) > size else {}
        return items[:size], next_page


class HistoryRequest(RunRequest, PagedRequest):
    metric_key: Key


class SearchRequest(PagedRequest):
    experiment_ids: Annotated[list[Id], Field(max_length=10_000)] = []
    filter: Annotated[str, _text_of_at_most(5000)] = ""


class RunSearch(SearchRequest):
    order_by: Annotated[list[Annotated[str, _text_of_at_most(300)]], Field(max_length=10)] = []
    run_view_type: Title = ""


class ExperimentName(RequestMessage):
    name: Annotated[str, _text_of_at_most(500)] = Field(
        validation_alias=AliasChoices("name", "experiment_name"), description=NAME_HELP
    )


class ExperimentId(RequestMessage):
    experiment_id: Id


class LoggedModelChange(RequestMessage):
    status: Literal["LOGGED_MODEL_PENDING", "LOGGED_MODEL_READY", "LOGGED_MODEL_UPLOAD_FAILED"] | None = None
    params: Pairs = []
    tags: Annotated[list[LongPair], Field(max_length=MAX_BATCH)] = []


class NewLoggedModel(LoggedModelChange):
    name: Annotated[str, _text_of_at_most(250)] = Field(default="model", description=NAME_HELP)
    source_run_id: Id = ""


class Output(RequestMessage):
    model_id: Id
    step: Step = 0


class Outputs(RunRequest):
    models: Annotated[list[Output], Field(max_length=100)] = []


class ModelRequest(RequestMessage):
    name: ModelName = Field(description=NAME_HELP)
    description: Description = ""


class VersionRequest(ModelRequest):
    version: Title


class AliasRequest(ModelRequest):
    alias: Title


class NewAlias(VersionRequest):
    alias: AliasName


class NewVersion(ModelRequest):
    source: Annotated[str, _text_of_at_most(5000)]
    tags: Pairs = []


def parse_points(metrics: list[Any]) -> dict[str, list[Point]]:
    """Validates without pydantic, which is too slow for metrics that arrive by the thousand."""
    batch: dict[str, list[Point]] = {}
    for index, metric in enumerate(metrics):
        try:
            key = metric["key"]
            value = metric["value"]
            if key not in batch:
                if not isinstance(key, str):
                    raise TypeError
                batch[_validate_key(parse_text(key, 250))] = []
            step = _parse_whole_number(metric.get("step", 0))
            timestamp = _parse_whole_number(metric.get("timestamp", 0))
            batch[key].append(Point(step, timestamp, float(value)))
        except ValueError as error:
            raise Invalid.at(f"metrics.{index}", str(error)) from None
        except (KeyError, TypeError, AttributeError, OverflowError):
            raise Invalid.at(
                f"metrics.{index}", "A metric has a key, a number as its value, a timestamp and a step."
            ) from None
    return batch


def _parse_whole_number(value: Any) -> int:
    return value if type(value) is int and abs(value) <= MAX_STEP else parse_integer(value, -MAX_STEP, MAX_STEP)
