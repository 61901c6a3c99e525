"""What MLflow's client sends, within MLflow's own limits."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from experiments.metrics.points import Point
from experiments.mlflow.calls import Message
from experiments.specs.experiments import BIGGEST, AliasName, Description, Id, ModelName, Step
from turnwell.errors import Invalid, quoted
from turnwell.schema import NAME_HELP, Text, Title, parse_integer, parse_text, whole_number

MAX_BATCH = 1000


def _key(key: str) -> str:
    if not key or not key.isprintable():
        raise ValueError(f"{quoted(key)} is not a name: it is empty, or has control characters.")
    return key


def _text(limit: int) -> BeforeValidator:
    return BeforeValidator(lambda value: parse_text(value, limit))


Key = Annotated[str, _text(250), AfterValidator(_key)]
Offset = Annotated[int, whole_number(0, BIGGEST), BeforeValidator(lambda token: token or 0)]


class Pair(Message):
    key: Key
    value: Annotated[str, _text(8000)] = ""


class LongPair(Pair):
    value: Text = ""


Pairs = Annotated[list[Pair], Field(max_length=MAX_BATCH)]


def as_mapping(items: list[Any]) -> dict[str, str]:
    return {item.key: item.value for item in items}


class OfRun(Message):
    run_id: Id = Field(validation_alias=AliasChoices("run_id", "run_uuid"))


class OnePair(OfRun, Pair):
    pass


class Batch(OfRun):
    metrics: Annotated[list[Any], Field(max_length=MAX_BATCH)] = []
    params: Pairs = []
    tags: Pairs = []


class NewRun(Message):
    run_name: Annotated[str, _text(250)] = ""
    tags: Pairs = []


class RunUpdate(OfRun):
    status: Literal["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"] | None = None
    run_name: Annotated[str, _text(250)] = ""


class Paged(Message):
    max_results: Annotated[int, whole_number(1, BIGGEST)] = 25_000
    page_token: Offset = 0

    def page(self, rows: Any, most: int = 1000) -> tuple[list[Any], dict[str, str]]:
        """Also what leads to the next."""
        size = min(self.max_results, most)
        found = list(rows[self.page_token : self.page_token + size + 1])
        return found[:size], {"next_page_token": str(self.page_token + size)} if len(found) > size else {}


class History(OfRun, Paged):
    metric_key: Key


class Search(Paged):
    experiment_ids: Annotated[list[Id], Field(max_length=10_000)] = []
    filter: Annotated[str, _text(5000)] = ""


class RunSearch(Search):
    order_by: Annotated[list[Annotated[str, _text(300)]], Field(max_length=10)] = []
    run_view_type: Title = ""


class ExperimentName(Message):
    name: Annotated[str, _text(500)] = Field(
        validation_alias=AliasChoices("name", "experiment_name"), description=NAME_HELP
    )


class ExperimentId(Message):
    experiment_id: Id


class LoggedModelChange(Message):
    status: Literal["LOGGED_MODEL_PENDING", "LOGGED_MODEL_READY", "LOGGED_MODEL_UPLOAD_FAILED"] | None = None
    params: Pairs = []
    tags: Annotated[list[LongPair], Field(max_length=MAX_BATCH)] = []


class NewLoggedModel(LoggedModelChange):
    name: Annotated[str, _text(250)] = Field(default="model", description=NAME_HELP)
    source_run_id: Id = ""


class Output(Message):
    model_id: Id
    step: Step = 0


class Outputs(OfRun):
    models: Annotated[list[Output], Field(max_length=100)] = []


class OfModel(Message):
    name: ModelName = Field(description=NAME_HELP)
    description: Description = ""


class OfVersion(OfModel):
    version: Title


class OfAlias(OfModel):
    alias: Title


class NewAlias(OfVersion):
    alias: AliasName


class NewVersion(OfModel):
    source: Annotated[str, _text(5000)]
    tags: Pairs = []


def points_in(metrics: list[Any]) -> dict[str, list[Point]]:
    """Checked by hand, since these come by the thousand."""
    batch: dict[str, list[Point]] = {}
    for index, metric in enumerate(metrics):
        try:
            key, value, step, at = metric["key"], metric["value"], metric.get("step", 0), metric.get("timestamp", 0)
            if key not in batch:
                batch[_key(parse_text(key + "", 250))] = []
            step, at = (_whole(step), _whole(at))
            batch[key].append(Point(step, at, float(value)))
        except ValueError as error:
            raise Invalid.at(f"metrics.{index}", str(error)) from None
        except (KeyError, TypeError, AttributeError, OverflowError):
            raise Invalid.at(
                f"metrics.{index}", "A metric has a key, a number as its value, a timestamp and a step."
            ) from None
    return batch


def _whole(value: Any) -> int:
    return value if type(value) is int and abs(value) <= BIGGEST else parse_integer(value, -BIGGEST, BIGGEST)
