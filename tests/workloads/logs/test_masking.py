"""The values of a workload's credentials, and its own token, in what is stored and shown."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cast import python
from tests.support.waiting import eventually
from workloads.backends.local.backend import LocalBackend
from workloads.backends.protocol import Rejected
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.logs.masking import Carry, Masker, Pattern, patterns_for
from workloads.models import Attempt, Log
from workloads.models.logs import AttemptSecrets, LogChunk

KEY = 's3cr3t"value/0123'
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nAB==\n-----END KEY-----\n"


@given(
    st.text("ab\n", max_size=40),
    st.lists(st.tuples(st.text("ab\n", min_size=2, max_size=6), st.integers(0, 1)), max_size=3),
    st.lists(st.integers(0, 40), max_size=12),
)
def test_output_is_masked_alike_however_it_is_cut(text, secrets, cuts):
    hidden = {
        index
        for secret, public in secrets
        for start in range(len(text))
        if text.startswith(secret, start)
        for index in range(start + public, start + len(secret))
    }
    expected = "".join("*" if index in hidden and char != "\n" else char for index, char in enumerate(text))
    masker = Masker(Pattern(secret.encode(), public) for secret, public in secrets)
    stored = b""
    carry = Carry()
    for start, end in pairwise([0, *sorted(cuts), 40]):
        safe, carry = masker.feed(carry, text[start:end].encode())
        stored += safe
        assert len(stored) + carry.withheld == len(text[:end])
    assert (stored + masker.flush(carry)).decode() == expected


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        (KEY, json.dumps([KEY]), '["******************"]'),
        ("p@ss/word", "https://me:p%40ss%2Fword@host", "https://me:*************@host"),
        ("first line\nsecond line", "[0] first line\r\n[0] second line\r\n", "[0] **********\r\n[0] ***********\r\n"),
        ("1234", "PIN=1234 at step 1234, {'PIN': '1234'}", "PIN=**** at step 1234, {'PIN': '****'}"),
        ("0123456789", "cut off at 01234567", "cut off at ********"),
        ("0123456789", "step 0", "step 0"),
        ("", "PIN=", "PIN="),
    ],
)
def test_a_value_is_found_in_the_forms_in_which_programs_print_it(value, text, expected):
    assert Masker(patterns_for("PIN", value)).mask_text(text) == expected


@pytest.fixture
def credential(cast):
    body = {"name": "mine", "project": "llm", "personal": True, "kind": "env", "values": {"KEY": KEY, "PEM": PEM}}
    cast.owner.expect(201, "POST", "credentials/", body)


def test_a_job_that_prints_its_environment_shows_nobody_a_secret(cast, workers, credential, tmp_path):
    go = tmp_path / "go"
    program = f"""
import os, time
print("start", os.environ["KEY"][:9], end="")
while not os.path.exists({str(go)!r}):
    time.sleep(0.01)
print(os.environ["KEY"][9:])
print(os.environ["PEM"], os.environ["MLFLOW_TRACKING_TOKEN"], dict(os.environ), "ends with s3", end="")
"""
    key = cast.owner.submit(command=python(program), credentials=["mine"])
    workers.until(key, "running")
    assert eventually(lambda: cast.lead.log(key)) == "start "
    assert KEY[:9] not in repr([*Log.objects.values(), *map(bytes, LogChunk.objects.values_list("data", flat=True))])
    cast.owner.expect(200, "PATCH", "credentials/mine/", {"values": {"KEY": "changed meanwhile"}})
    go.touch()
    workers.until(key, "succeeded")

    log = cast.lead.log(key)
    assert cast.lead.log(key, "offset=6") == log[6:]
    assert log.startswith(f"start {'*' * len(KEY)}\n{'*' * 19}\n{'*' * 16}\n****\n")
    assert log.endswith("ends with s3")
    stored = "".join(path.read_text() for path in tmp_path.glob("files/logs/*/*"))
    assert stored == log
    for secret in "s3cr3t", "MIIEvQ", "AB==", attempt_token(Attempt.objects.get().key)[-20:]:
        assert (secret in log, cast.lead.log(key, f"search={secret}")) == (False, "")
    eventually(lambda: workers.look_at_everything() or not AttemptSecrets.objects.exists())


def test_a_failure_message_is_masked_too(cast, workers, credential, monkeypatch):
    def refuse(backend, plan):
        raise Rejected(f"its step said: bad key {plan.inputs.secret_env['KEY']}")

    monkeypatch.setattr(LocalBackend, "launch", refuse)
    key = cast.owner.submit(credentials=["mine"])
    workers.until(key, "failed", f"bad key {'*' * len(KEY)}.")
    assert "s3cr3t" not in " ".join(cast.lead.timeline(key))
