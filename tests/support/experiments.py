"""Experiments whose trials only sleep. The test reports and stores in their place, with their own tokens."""

import json
import secrets
import time
from urllib.parse import urlencode

from django.test import Client

from tests.support.cast import SLEEP
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.models import Attempt

_CLIENT = Client()
RANGE = {"x": {"type": "double", "minval": 0, "maxval": 1}}


def config(searcher="single", hyperparameters=RANGE, **fields):
    searcher = {"name": searcher} if isinstance(searcher, str) else searcher
    own = {"entrypoint": SLEEP, "hyperparameters": hyperparameters, "max_restarts": 0}
    return {**own, "searcher": {"metric": "loss", **searcher}, "reproducibility": {"experiment_seed": 1}, **fields}


def create(caller, *arguments, project="llm", status=201, **fields):
    made = caller.expect(status, "POST", "experiments/", {"project": project, "config": config(*arguments, **fields)})
    return made.get("id") or made


def trials(caller, key):
    return caller.get(f"experiments/{key}/trials/")["results"][::-1]


def mlflow(token, method, route, body=None, status=200):
    path, data = f"/api/2.0/{route if route.startswith('mlflow-') else f'mlflow/{route}'}", body
    if method == "GET":
        path, data = f"{path}?{urlencode(body or {})}", ""
    data = data if isinstance(data, bytes | str) else json.dumps(data)
    headers = {"Authorization": f"Bearer {token}", "Content-Length": str(len(data))}
    answer = _CLIENT.generic(method, path, data, "application/json", headers=headers)
    assert answer.status_code == status, answer.content
    return b"".join(answer.streaming_content) if answer.streaming else answer.json()


class Inside:
    """What a workload's live attempt can do."""

    def __init__(self, key):
        self.key, self.token = key, attempt_token(Attempt.objects.get(workload__key=key, ended_at=None).key)

    def mlflow(self, method, route, status=200, **body):
        return mlflow(self.token, method, route, {"run_id": self.key, **body}, status)

    def log(self, step, **values):
        at = time.time_ns() // 10**6
        metrics = [{"key": key, "value": value, "step": step, "timestamp": at} for key, value in values.items()]
        self.mlflow("POST", "runs/log-batch", metrics=metrics)

    def agent(self, method, route, body=None, status=200):
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Length": str(len(data))}
        answer = _CLIENT.generic(method, f"/api/agent/{route}", data, "application/json", headers=headers)
        assert answer.status_code == status, answer.content
        return b"".join(answer.streaming_content) if answer.streaming else answer.json()

    def upload(self, path, content, *, worker=0, folder="checkpoints"):
        """Returns the file's record."""
        name = f"saves/{secrets.token_hex(8)}/{path}"
        owner = {"worker": worker, "folder": folder}
        self.agent("POST", "uploads/", {**owner, "objects": [{"path": name, "size": len(content)}]})
        self.agent("PUT", f"objects/?{urlencode({'path': name, 'part': 1})}", content)
        facts = {"size": len(content), "mode": 0o644, "modified": time.time_ns()}
        return {"path": path, **facts, "object": name, "offset": 0}

    def commit(self, name, files, *, worker=0, folder="checkpoints", **facts):
        owner, key, now = {"worker": worker, "folder": folder}, secrets.token_hex(8), time.time_ns()
        part = {"key": key, "name": name, "files": files, "written_at": now, **facts}
        assert self.agent("POST", "parts/", {**owner, "parts": [part]}) == {"missing": []}
        self.agent("POST", "saves/", {**owner, "parts": [key], "looked_at": now + 3 * 10**9})

    def save(self, name, content=b"weights", *, complete=True, worker=0, file="model"):
        files = [{"path": name}, self.upload(f"{name}/{file}", content, worker=worker)]
        self.commit(name, files, worker=worker, is_complete=complete)

    def save_output(self, path, content=b"result"):
        self.commit("(all files)", [self.upload(path, content, folder="outputs")], folder="outputs")

    def remove(self, *names):
        self.agent("POST", "saves/", {"worker": 0, "folder": "checkpoints", "removed": names})

    def restorable(self):
        entries = self.agent("GET", "restore/?worker=0")["entries"]
        return [entry["name"] for entry in entries if entry["folder"] == "checkpoints" and not entry["is_rejected"]]
