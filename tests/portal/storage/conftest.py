import pytest

from tests.portal.storage.jobs import Jobs


@pytest.fixture
def jobs(cast, workers, monkeypatch):
    return Jobs(cast, workers, monkeypatch)
