"""Threads that launch into one namespace at the same time."""

import threading
from concurrent.futures import ThreadPoolExecutor

from workloads.backends.kubernetes import namespaces
from workloads.backends.kubernetes.namespaces import NAMESPACES_PATH, Namespaces


class StalledApi:
    """Holds the first call back until `may_answer` is set."""

    def __init__(self):
        self.paths = []
        self.arrivals = threading.Semaphore(0)
        self.is_stalled = threading.Event()
        self.may_answer = threading.Event()

    def before_call(self):
        self.arrivals.release()

    def create(self, path, item):
        self.paths.append(path)
        if not self.is_stalled.is_set():
            self.is_stalled.set()
            assert self.may_answer.wait(60)
        return item


def test_only_one_of_them_prepares_it(monkeypatch):
    monkeypatch.setattr(namespaces, "_MAX_WAIT_SECONDS", 60)
    api = StalledApi()
    preparer = Namespaces(api, "key")
    with ThreadPoolExecutor(4) as threads:
        results = [threads.submit(preparer.prepare, "vision", "baseline") for _ in range(4)]
        assert all(api.arrivals.acquire(timeout=30) for _ in results)
        api.may_answer.set()
    assert [result.result() for result in results] == [True] * 4
    assert api.paths.count(NAMESPACES_PATH) == 1


def test_a_call_that_hangs_does_not_hold_up_the_others(monkeypatch):
    monkeypatch.setattr(namespaces, "_MAX_WAIT_SECONDS", 0.01)
    api = StalledApi()
    preparer = Namespaces(api, "key")
    with ThreadPoolExecutor(1) as threads:
        stalled = threads.submit(preparer.prepare, "vision", "baseline")
        assert api.is_stalled.wait(30)
        assert preparer.prepare("vision", "baseline")
        assert not stalled.done()
        api.may_answer.set()
