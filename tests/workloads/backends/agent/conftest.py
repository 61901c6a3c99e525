import pytest

from tests.support.agents import Stage
from workloads.backends.agent import review


@pytest.fixture
def served(cast, live_server, settings):
    settings.CALLBACK_URL = live_server.url
    return live_server.url


@pytest.fixture
def stage(cast, workers, served, tmp_path, monkeypatch):
    """Every look finds the folder quiet, unless a test says otherwise."""
    monkeypatch.setattr(review, "QUIET_SECONDS", 0)
    return Stage(cast, workers, served, tmp_path)
