import pytest

from tests.support.scim import Directory


@pytest.fixture
def directory(cast):
    return Directory(cast.admin)
