"""Workloads that store files as an agent does, with sizes that are only declared."""

import secrets
import time

from django.test import Client

from experiments.controller.sweep import sweep_experiments
from tests.support.memory_backend import MemoryBackend
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.models import Attempt
from workloads.storage import objects, saves, specs
from workloads.storage.runs import get_or_create_run

GIB = 2**30


def set_limit(cast, size, where="projects/llm"):
    cast.admin.expect(200, "PATCH", f"{where}/", {"storage_limit": size})


def make_volume(caller, name, size, status=201, **fields):
    return caller.expect(status, "POST", "data-sources/", {"name": name, "project": "llm", "size": size, **fields})


def used(caller, query="project=llm"):
    return caller.get(f"storage/?{query}")["used"]


class Jobs:
    def __init__(self, cast, workers, monkeypatch):
        self.cast = cast
        self.workers = workers
        self.backend = MemoryBackend(monkeypatch.setattr)

    def start(self, caller=None, **fields):
        key = (caller or self.cast.owner).submit(**fields)
        self.backend.settle(self.workers)
        return key

    def save(self, key, name, size, *, shares=None, folder="checkpoints", removed=()):
        """Returns the new object's path and size, which a later save can have in `shares`."""
        attempt = self._attempt(key)
        run = get_or_create_run(attempt.workload)
        sender = {"worker": 0, "folder": folder}
        stored = {"path": f"saves/{secrets.token_hex(8)}/weights", "size": size}
        uploads = specs.UploadsSpec.parse(sender | {"objects": [stored], "wants_addresses": False})
        objects.begin_uploads(attempt, run, uploads)
        files = [
            {"path": f"{name}/{index}", "object": file["path"], "size": file["size"]}
            | {"mode": 0o644, "modified": 1, "offset": 0}
            for index, file in enumerate(filter(None, [stored, shares]))
        ]
        part = {"key": secrets.token_hex(8), "name": name, "files": files, "is_complete": True}
        parts = specs.PartsSpec.parse(sender | {"parts": [part | {"written_at": time.time_ns()}]})
        assert not saves.receive_parts(attempt, run, parts)
        save = specs.SaveSpec.parse(sender | {"parts": [part["key"]], "removed": list(removed)})
        saves.record_save(attempt, run, save)
        self.clean_up()
        return stored

    def log_artifact(self, key, name, size):
        attempt = self._attempt(key)
        get_or_create_run(attempt.workload)
        path = f"/api/2.0/mlflow-artifacts/artifacts/0/{key}/artifacts/{name}"
        response = Client().put(path, b"x" * size, headers={"Authorization": f"Bearer {attempt_token(attempt.key)}"})
        assert response.status_code == 200, response.content
        self.clean_up()

    def finish(self, key):
        self.backend.end(self._attempt(key))
        self.clean_up()

    def clean_up(self):
        sweep_experiments()
        self.workers.deliver()

    def _attempt(self, key):
        return Attempt.objects.get(workload__key=key, ended_at=None)
