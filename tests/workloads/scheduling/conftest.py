import pytest

from tests.support.memory_backend import MemoryBackend
from workloads.scheduling import snapshot_cache


@pytest.fixture
def backend(monkeypatch):
    return MemoryBackend(monkeypatch.setattr)


@pytest.fixture
def large_pools(monkeypatch):
    """Every pool is scheduled as a large one is: from a snapshot that is kept, with its status made by a task."""
    monkeypatch.setattr(snapshot_cache, "MIN_SIZE_KEPT", 0)
    monkeypatch.setattr(snapshot_cache, "_cache", {})
