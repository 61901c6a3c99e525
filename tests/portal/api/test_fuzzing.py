"""schemathesis against every operation, as an administrator, with one of everything in the database.

TURNWELL_TEST_EXAMPLES is how many cases each operation gets, of valid and of invalid ones. TURNWELL_TEST_SEED gives
others. Each case is rolled back. No worker runs, and nothing can be dialled or started.
"""

import logging
import os
import re
import socket
import subprocess
import time
from collections import Counter
from copy import deepcopy
from random import Random
from urllib.parse import parse_qsl

import pytest
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, transaction
from hypothesis import Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable

from core.http.problems import DATABASE_UNAVAILABLE
from portal.openapi.document import document
from tests.portal.who_may import API

pytestmark = pytest.mark.exhaustive

EXAMPLES = int(os.environ.get("TURNWELL_TEST_EXAMPLES", "3"))
SEED = int(os.environ.get("TURNWELL_TEST_SEED", "0"))


@pytest.fixture
def cut_off(things, monkeypatch):
    """Gives the programs that the portal has tried to start."""
    started = []

    def refuse(*arguments, **named):
        raise ConnectionRefusedError("nothing is dialled in this test")

    def not_found(*arguments, **named):
        raise socket.gaierror("nothing is looked up in this test")

    def start(*arguments, **named):
        started.append(arguments)
        raise PermissionError("nothing is started in this test")

    for name in "connect", "connect_ex", "sendto":
        monkeypatch.setattr(socket.socket, name, refuse)
    for name in "getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr":
        monkeypatch.setattr(socket, name, not_found)
    for owner, name in (subprocess.Popen, "_execute_child"), (os, "system"), (os, "posix_spawn"), (os, "fork"):
        monkeypatch.setattr(owner, name, start)
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between a client's tries
    for signal in request_started, request_finished:
        signal.disconnect(close_old_connections)
    yield started
    monkeypatch.undo()
    for signal in request_started, request_finished:
        signal.connect(close_old_connections)


class Fuzzer:
    def __init__(self, cast, things, described, caplog):
        import schemathesis

        self.schema = schemathesis.openapi.from_dict(deepcopy(described))
        self.schema.app = WSGIHandler()
        self.schema.config.generation.update(with_security_parameters=False)  # or it would leave the token out
        self.cast, self.things, self.caplog = cast, things, caplog
        self.faults, self.statuses = {}, Counter()

    def good_request(self, operation):
        """From the table of routes: real path parameters, a query, a body and a caller with which it succeeds."""
        pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", operation.path.removeprefix("/api/v1/"))
        method, fixed = operation.method.upper(), {path.removeprefix("/api/v1/") for path in document()["paths"]}
        for template, row in API.items():
            path, _, query = template.format(**self.things).partition("?")
            match = re.fullmatch(pattern, path)
            if match and row.get(method) and not (match.groupdict() and path in fixed):
                allowed, body = row[method] if isinstance(row[method], tuple) else (row[method], None)
                caller = getattr(self.cast, "admin" if "admin" in allowed else min(allowed))
                return match.groupdict(), dict(parse_qsl(query)), self.filled(body), caller
        raise AssertionError(f"{operation.label} is not in who_may.py")

    def filled(self, body):
        if isinstance(body, dict):
            return {name: self.filled(value) for name, value in body.items()}
        return body.format(**self.things) if isinstance(body, str) else body

    def run(self, operation, examples):
        from schemathesis import GenerationMode

        path, query, body, caller = self.good_request(operation)
        media = {"media_type": operation.body[0].media_type} if len(operation.body) else {}
        good = {"path_parameters": path, "query": query, **({"body": body, **media} if body is not None else {})}
        if not 200 <= self.send(operation.Case(**good), caller) < 300:
            self.faults.setdefault((operation.label, "the table's own request is refused"), "")
        dice = Random(f"{SEED} {operation.label}")

        def attempt(case):
            """Most would be refused at the first field, so each is also tried as a change to the good request."""
            self.send(case, caller)
            changed = good | {"query": query | _some(case.query, dice)}
            if isinstance(case.body, dict) and isinstance(body or {}, dict):
                changed |= {"body": (body or {}) | _some(case.body, dice), **media}
            elif case.media_type:
                changed |= {"body": case.body, "media_type": case.media_type}
            if changed != good:
                self.send(operation.Case(**changed), caller)

        for mode in GenerationMode:
            tuned = settings(max_examples=examples, phases=[Phase.generate], derandomize=False)
            # Any text is a valid name, so looking for an invalid one takes long and finds nothing.
            real = {"path_parameters": path} if mode is GenerationMode.NEGATIVE else {}
            if real and not (len(operation.query) or len(operation.body)):
                continue
            cases = operation.as_strategy(generation_mode=mode, **real)
            try:
                seed(SEED)(tuned(given(cases)(lambda case: attempt(case))))()
            except (Unsatisfiable, pytest.skip.Exception):
                assert mode is GenerationMode.NEGATIVE, operation.label  # it takes nothing that could be wrong

    def send(self, case, caller):
        from schemathesis.core.failures import FailureGroup
        from schemathesis.specs.openapi import checks

        self.caplog.clear()
        with transaction.atomic():
            response = case.call(headers={"Authorization": f"Bearer {caller.token}"})
            transaction.set_rollback(True)
        self.statuses[response.status_code] += 1
        sent = f"{case.path_parameters} {case.query} {case.body!r}"[:600]
        if response.status_code == 500 or DATABASE_UNAVAILABLE.encode() in response.content:
            self.faults.setdefault(
                (case.operation.label, self.caplog.text[-150:]), f"{sent} {self.caplog.text[-1500:]}"
            )
            return response.status_code
        wanted = "status_code", "content_type", "response_headers", "response_schema"
        try:
            case.validate_response(response, checks=[getattr(checks, f"{name}_conformance") for name in wanted])
        except FailureGroup as group:
            for failure in group.exceptions:
                self.faults.setdefault((case.operation.label, failure.title), f"{sent} {failure.message[:600]}")
        return response.status_code


def _some(values, dice):
    names = sorted(values) if isinstance(values, dict) else []
    return {name: values[name] for name in dice.sample(names, min(len(names), dice.choice([1, 1, 2])))}


def test_no_request_gives_a_500_or_a_reply_outside_the_document(cast, things, with_mail, cut_off, caplog):
    caplog.set_level(logging.ERROR)
    fuzzer, only = Fuzzer(cast, things, document(), caplog), os.environ.get("TURNWELL_TEST_OPERATIONS", "")
    operations = [each.ok() for each in fuzzer.schema.get_all_operations()]
    for operation in (each for each in operations if re.search(only, each.label)):
        fuzzer.run(operation, EXAMPLES)
    print(f"{len(operations)} operations, {fuzzer.statuses.total()} requests: {sorted(fuzzer.statuses.items())}")
    assert not fuzzer.faults, "\n\n".join(f"{key}: {detail}" for key, detail in fuzzer.faults.items())
    assert cut_off == []

    # The check can fail: with a document that is wrong, and with a view that is.
    wrong = deepcopy(document())
    wrong["components"]["schemas"]["Me"]["properties"]["name"] = {"type": "integer"}
    fuzzer = Fuzzer(cast, things, wrong, caplog)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("workloads.api.usage.budgets_of", lambda _: 1 / 0)
        for path in "/api/v1/me/", "/api/v1/budgets/":
            fuzzer.send(fuzzer.schema[path]["GET"].Case(), cast.admin)
    assert [label for label, _ in fuzzer.faults] == ["GET /api/v1/me/", "GET /api/v1/budgets/"]
