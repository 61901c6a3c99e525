"""What an agent sends. A manifest can be long, so pydantic checks it in one call, with no validator of ours."""

import re
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from turnwell.errors import Invalid
from workloads.backends.agent.manifest import MAX_ENTRIES, MAX_FILES, MAX_FILES_PER_REQUEST
from workloads.specs.workloads import MAX_WORKERS
from workloads.storage.files.buckets import MAX_PARTS

_NOT_A_NAME = re.compile(r"(^|/)\.{0,2}(/|$)")


def _stays_inside(path: str) -> str:
    if _NOT_A_NAME.search(path):
        raise ValueError("a path has no empty name, and no . or ..")
    return path


def _text(most: int, least: int = 0) -> Any:
    return Field(min_length=least, max_length=most, pattern=r"^[^\x00]*$")


def _list(most: int) -> Any:
    return Field(max_length=most, fail_fast=True)


Count = Annotated[int, Field(ge=0, lt=2**63)]
Worker = Annotated[int, Field(ge=0, le=MAX_WORKERS)]
Path = Annotated[str, _text(16_384, 1), AfterValidator(_stays_inside)]
ObjectPath = Annotated[
    str, Field(max_length=600, pattern=r"^saves/[0-9a-f]{16}/[^\x00]+$"), AfterValidator(_stays_inside)
]
Name = Annotated[str, _text(255, 1)]
Key = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Sentence = Annotated[str, _text(8192)]


class FileRecord(TypedDict):
    __pydantic_config__ = ConfigDict(extra="forbid", strict=True)  # type: ignore[misc]

    path: Path
    raw_path: NotRequired[Annotated[str, _text(16_384, 1)]]
    link: NotRequired[Annotated[str, _text(16_384, 1)]]
    raw_link: NotRequired[Annotated[str, _text(16_384, 1)]]
    deleted: NotRequired[Literal[True]]
    size: NotRequired[Count]
    mode: NotRequired[Annotated[int, Field(ge=0, le=0o777)]]
    modified: NotRequired[Count]
    object: NotRequired[Path]
    offset: NotRequired[Count]
    writer: NotRequired[Worker]  # where it is another worker's file, which this one was given at its start


class AgentSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    @classmethod
    def parse(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise Invalid.at(".".join(map(str, first["loc"]))[:200], f"{first['msg']}.") from None


class WorkerSpec(AgentSpec):
    worker: Worker


class FolderSpec(WorkerSpec):
    folder: Literal["checkpoints", "outputs", "home"]


class NewObject(AgentSpec):
    path: ObjectPath
    size: Count


class UploadsSpec(FolderSpec):
    objects: Annotated[list[NewObject], _list(MAX_FILES_PER_REQUEST)]
    wants_addresses: bool = True


class CompletionSpec(AgentSpec):
    path: ObjectPath
    etags: Annotated[list[Annotated[str, _text(200)]], _list(MAX_PARTS)]


class PartQuery(AgentSpec):
    path: ObjectPath
    part: Annotated[int, Field(ge=1, le=MAX_PARTS)]


class RangeQuery(AgentSpec):
    run: Annotated[str, _text(16, 1)]
    path: Path
    start: Count
    size: Annotated[int, Field(ge=1, lt=2**63)]


class PartSpec(AgentSpec):
    key: Key
    name: Name
    files: Annotated[list[FileRecord], _list(MAX_FILES_PER_REQUEST)]
    held_back: Sentence = ""
    is_complete: bool = False
    is_rewrite: bool = False
    has_progress: bool = True
    written_at: Count = 0


class PartsSpec(FolderSpec):
    parts: Annotated[list[PartSpec], _list(2 * MAX_ENTRIES)]


class SaveSpec(FolderSpec):
    parts: Annotated[list[Key], _list(MAX_FILES)] = []
    removed: Annotated[list[Name], _list(2 * MAX_ENTRIES)] = []
    looked_at: Count = 0
    is_saved_at_stop: bool = False


class StatusSpec(WorkerSpec):
    problem: Sentence = ""
    is_store_at_fault: bool = False
    notes: Annotated[list[Sentence], _list(20)] = []
    settled_at: Count = 0
    is_running: bool = True
