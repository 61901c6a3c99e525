"""Searches, runs, checkpoints and the model registry."""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from turnwell.records import (
    Checkpoint,
    CheckpointFile,
    Code,
    Experiment,
    ExperimentDraft,
    File,
    Model,
    ModelVersion,
    Run,
    Trial,
    WholeRun,
)
from turnwell.sdk import following
from turnwell.sdk.connection import path_to
from turnwell.sdk.files import Document, mapping_of
from turnwell.sdk.resources import Changeable, Deletable, Listed, Readable
from turnwell.sdk.transfers import Place, download, unpack
from turnwell.sdk.workloads import Runnable

LATEST = "latest"


class Experiments(Runnable[Experiment]):
    def create(
        self,
        config: Document,
        code: Place | Code | None = None,
        *,
        project: str | None = None,
        idempotency_key: str | None = None,
    ) -> Experiment:
        """`config` is a mapping or a file, in Determined's format. `code` is a folder, a tar or a zip."""
        config = mapping_of(config, typed=True)
        sent = self._code(code, lambda: self.dry_run(config, project=project).project)
        return self._post({"config": config, "project": project, **sent}, idempotency_key)

    def dry_run(self, config: Document, *, project: str | None = None) -> ExperimentDraft:
        """Makes every check, and saves nothing."""
        body = {"config": mapping_of(config, typed=True), "project": project}
        return self._one(ExperimentDraft, "POST", "experiments/dry-run/", body)

    def fork(
        self, key: str | Experiment, changes: Mapping[str, Any] | None = None, code: Place | Code | None = None
    ) -> Experiment:
        """A new search from its settings. In `changes`, None takes a field away."""
        return self._act(key, "fork", {"config": changes or {}, **self._code(code, lambda: self.get(key).project)})

    def wait(
        self,
        key: str | Experiment,
        *,
        timeout: float | timedelta | None = None,
        check: bool = True,
        on_change: Callable[[Experiment], None] | None = None,
    ) -> Experiment:
        """Returns it once it has ended. With `check`, any end but success raises `Unsuccessful`."""
        return following.wait(lambda: self.get(key), timeout, check, on_change)

    def trials(self, key: str | Experiment) -> list[Trial]:
        """The best first. A trial's id is its workload's."""
        sign = 1 if self.get(key).smaller_is_better else -1
        trials = self._each(Trial, self._path(key, "trials"), limit=1000)
        return sorted(trials, key=lambda trial: (trial.metric is None, sign * (trial.metric or 0), trial.number))

    def checkpoints(self, key: str | Experiment) -> Iterator[Checkpoint]:
        return self._each(Checkpoint, self._path(key, "checkpoints"))

    def best_checkpoint(self, key: str | Experiment) -> Checkpoint:
        return self._one(Checkpoint, "GET", self._path(key, "best-checkpoint"))


class Checkpoints(Readable[Checkpoint], Deletable[Checkpoint]):
    def download(self, key: str | Checkpoint, into: Place = ".") -> Path:
        """Returns its file or folder there. Nothing is replaced."""
        return next(iter(unpack(self._portal, self._path(key, "download"), into)), Path(into))

    def files(self, key: str | Checkpoint) -> Iterator[CheckpointFile]:
        return self._each(CheckpointFile, self._path(key, "files"))

    def register(
        self, key: str | Checkpoint, model: str, *, alias: str | None = None, description: str | None = None
    ) -> ModelVersion:
        """Makes it the next version of a model in its project."""
        body = {"model": model, "alias": alias, "description": description}
        return self._one(ModelVersion, "POST", self._path(key, "register"), body)


class Runs(Listed[Run]):
    """What workloads have logged through MLflow. A workload's first run has its id."""

    def get(self, key: str | Run) -> WholeRun:
        return self._one(WholeRun, "GET", self._path(key))

    def artifacts(self, key: str | Run, folder: str = "") -> Iterator[File]:
        return self._each(File, self._path(key, "artifacts"), path=folder)

    def download(self, key: str | Run, path: str, target: Place = ".", *, overwrite: bool = False) -> Path:
        """One artifact. `target` is a file, or the folder to put it in."""
        return download(self._portal, self._path(key, "artifact"), path, target, overwrite=overwrite)


class Models(Changeable[Model], Deletable[Model]):
    """A model is NAME or PROJECT.NAME. A version is a number, an alias or `latest`."""

    def versions(self, model: str | Model) -> Iterator[ModelVersion]:
        return self._each(ModelVersion, self._path(model, "versions"))

    def version(self, model: str | Model, version: int | str = LATEST) -> ModelVersion:
        return self._one(ModelVersion, "GET", self._version(model, version))

    def download(
        self, model: str | Model | ModelVersion, version: int | str = LATEST, into: Place = ".", *, code: bool = False
    ) -> list[Path]:
        """Its files, or the `code` that trained it. Returns what the folder has gained."""
        return unpack(self._portal, self._version(model, version, "code" if code else "download"), into)

    def set_alias(self, model: str | Model, version: int | str, alias: str) -> ModelVersion:
        return self._one(ModelVersion, "POST", self._version(model, version, "alias"), {"alias": alias})

    def remove_alias(self, model: str | Model, alias: str) -> None:
        self._portal.call("DELETE", self._path(model) + path_to("aliases", alias))

    def delete_version(self, model: str | Model, version: int | str) -> None:
        self._portal.call("DELETE", self._version(model, version))

    def _version(self, model: str | Model | ModelVersion, version: int | str, action: str = "") -> str:
        if isinstance(model, ModelVersion):
            return self._version(model.model, model.version, action)
        return self._path(model) + path_to("versions", version, action)
