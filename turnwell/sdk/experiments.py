"""The collections of experiments, runs, checkpoints and registered models."""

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
from turnwell.sdk.files import Document, load_mapping
from turnwell.sdk.resources import Deletable, Listable, Readable, Updatable
from turnwell.sdk.transfers import LocalPath, download, unpack
from turnwell.sdk.workloads import Runnable

LATEST = "latest"


class Experiments(Runnable[Experiment]):
    def create(
        self,
        config: Document,
        code: LocalPath | Code | None = None,
        *,
        project: str | None = None,
        idempotency_key: str | None = None,
    ) -> Experiment:
        """`config` is a mapping or a file, in Determined's format. `code` is a folder, a tar or a zip."""
        config = load_mapping(config, typed=True)
        code_field = self._code_field(code, lambda: self.dry_run(config, project=project).project)
        return self._create({"config": config, "project": project, **code_field}, idempotency_key)

    def dry_run(self, config: Document, *, project: str | None = None) -> ExperimentDraft:
        """Makes every check, and saves nothing."""
        body = {"config": load_mapping(config, typed=True), "project": project}
        return self._request(ExperimentDraft, "POST", "experiments/dry-run/", body)

    def fork(
        self, key: str | Experiment, changes: Mapping[str, Any] | None = None, code: LocalPath | Code | None = None
    ) -> Experiment:
        """Starts a new search from an experiment's settings. In `changes`, None removes a field."""
        code_field = self._code_field(code, lambda: self.get(key).project)
        return self._post_action(key, "fork", {"config": changes or {}, **code_field})

    def wait(
        self,
        key: str | Experiment,
        *,
        timeout: float | timedelta | None = None,
        check: bool = True,
        on_change: Callable[[Experiment], None] | None = None,
    ) -> Experiment:
        """Returns the experiment once it has ended. With `check`, any end but success raises `Unsuccessful`."""
        return following.wait_for_end(
            self._connection, self._path(key), Experiment, timeout=timeout, check=check, on_change=on_change
        )

    def trials(self, key: str | Experiment) -> list[Trial]:
        """The trials, the best first. A trial's id is its workload's."""
        sign = 1 if self.get(key).smaller_is_better else -1
        trials = self._paginate(Trial, self._path(key, "trials"), limit=1000)
        return sorted(trials, key=lambda trial: (trial.metric is None, sign * (trial.metric or 0), trial.number))

    def checkpoints(self, key: str | Experiment) -> Iterator[Checkpoint]:
        return self._paginate(Checkpoint, self._path(key, "checkpoints"))

    def best_checkpoint(self, key: str | Experiment) -> Checkpoint:
        return self._request(Checkpoint, "GET", self._path(key, "best-checkpoint"))


class Checkpoints(Readable[Checkpoint], Deletable[Checkpoint]):
    def download(self, key: str | Checkpoint, into: LocalPath = ".") -> Path:
        """Returns the checkpoint's file or folder in `into`. No existing file is replaced."""
        return next(iter(unpack(self._connection, self._path(key, "download"), into)), Path(into))

    def files(self, key: str | Checkpoint) -> Iterator[CheckpointFile]:
        return self._paginate(CheckpointFile, self._path(key, "files"))

    def register(
        self, key: str | Checkpoint, model: str, *, alias: str | None = None, description: str | None = None
    ) -> ModelVersion:
        """Makes the checkpoint the next version of a model in its project."""
        body = {"model": model, "alias": alias, "description": description}
        return self._request(ModelVersion, "POST", self._path(key, "register"), body)


class Runs(Listable[Run]):
    """What workloads have logged through MLflow. A workload's first run has its id."""

    def get(self, key: str | Run) -> WholeRun:
        return self._request(WholeRun, "GET", self._path(key))

    def artifacts(self, key: str | Run, folder: str = "") -> Iterator[File]:
        return self._paginate(File, self._path(key, "artifacts"), path=folder)

    def download(self, key: str | Run, path: str, target: LocalPath = ".", *, overwrite: bool = False) -> Path:
        """Downloads one artifact. `target` is a file, or the folder to put it in."""
        return download(self._connection, self._path(key, "artifact"), path, target, overwrite=overwrite)


class Models(Updatable[Model], Deletable[Model]):
    """A model is NAME or PROJECT.NAME. A version is a number, an alias or `latest`."""

    def versions(self, model: str | Model) -> Iterator[ModelVersion]:
        return self._paginate(ModelVersion, self._path(model, "versions"))

    def version(self, model: str | Model, version: int | str = LATEST) -> ModelVersion:
        return self._request(ModelVersion, "GET", self._version_path(model, version))

    def download(
        self,
        model: str | Model | ModelVersion,
        version: int | str = LATEST,
        into: LocalPath = ".",
        *,
        code: bool = False,
    ) -> list[Path]:
        """Downloads a version's files, or the `code` that trained it. Returns the new paths in `into`."""
        return unpack(self._connection, self._version_path(model, version, "code" if code else "download"), into)

    def set_alias(self, model: str | Model, version: int | str, alias: str) -> ModelVersion:
        return self._request(ModelVersion, "POST", self._version_path(model, version, "alias"), {"alias": alias})

    def remove_alias(self, model: str | Model, alias: str) -> None:
        self._connection.call("DELETE", self._path(model) + path_to("aliases", alias))

    def delete_version(self, model: str | Model, version: int | str) -> None:
        self._connection.call("DELETE", self._version_path(model, version))

    def _version_path(self, model: str | Model | ModelVersion, version: int | str, action: str = "") -> str:
        if isinstance(model, ModelVersion):
            return self._version_path(model.model, model.version, action)
        return self._path(model) + path_to("versions", version, action)
