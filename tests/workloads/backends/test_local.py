import signal

import psutil
import pytest

from quotas.scheduler.resources import Resources
from tests.support.waiting import eventually
from workloads.backends.local.backend import LocalBackend
from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import Denied, FailureReason, Phase


@pytest.fixture
def backend(tmp_path):
    backend = LocalBackend(tmp_path, devices=["0", "1", "2"])
    yield backend
    backend.shut_down(0)


def launch(backend, key, script, gpus=0):
    plan = AttemptPlan(
        key,
        key,
        "",
        ("n",),
        Resources(gpus, 100, 2**28),
        command=("sh", "-c", script),
        env={"CUDA_VISIBLE_DEVICES": "0,1,2"},
    )
    backend.launch(plan)
    return plan, eventually(lambda: b"".join(piece.data for piece in backend.read_log(plan, 0, "")).decode())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_none_of_the_portals_secrets_is_passed_on(backend, monkeypatch):
    for name in "TURNWELL_DATABASE_URL", "TURNWELL_TOKEN", "AWS_SECRET_ACCESS_KEY", "KUBECONFIG":
        monkeypatch.setenv(name, "hunter2")
    _, printed = launch(backend, "a", "env")
    assert "PATH=" in printed
    assert "hunter2" not in printed


def test_real_gpus_are_handed_out_once_each(backend):
    script = 'echo "[$CUDA_VISIBLE_DEVICES]"; sleep 300'
    first, seen = launch(backend, "a", script, gpus=2)
    assert [seen, launch(backend, "b", script, gpus=1)[1], launch(backend, "c", script)[1]] == [
        "[0,1]\n",
        "[2]\n",
        "[]\n",
    ]
    with pytest.raises(Denied, match="0 of this machine's 3 GPUs"):
        launch(backend, "d", script, gpus=1)
    backend.remove(first)
    assert launch(backend, "d", script, gpus=1)[1] == "[0]\n"


def test_nothing_outlives_the_main_process(backend):
    _, printed = launch(backend, "a", "sleep 300 & echo $!")
    eventually(lambda: is_gone(int(printed)))


def test_shutting_down_stops_work_as_an_eviction(backend):
    plan, printed = launch(backend, "a", "trap '' TERM; echo $$; sleep 300")
    backend.shut_down(0.2)
    worker = LocalBackend(backend.root).observe(plan).workers[0]
    assert (worker.phase, worker.failure_reason) == (Phase.ENDED, FailureReason.EVICTED)
    assert is_gone(int(printed))


def test_a_program_inherits_no_ignored_signal_from_a_portal_in_the_background(backend):
    before = signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    try:
        _, printed = launch(backend, "a", "grep SigIgn /proc/self/status | tr -dc 1-9; echo 0; sleep 300")
    finally:
        signal.signal(signal.SIGQUIT, before)
    assert int(printed) == 0
