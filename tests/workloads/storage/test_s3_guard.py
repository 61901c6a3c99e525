"""The guard is put on an S3 client through private parts of botocore and urllib3, which an upgrade may change."""

import socket
from unittest.mock import Mock

import pytest

from core.outbound.ssrf import AddressNotAllowed
from turnwell.errors import Conflict
from workloads.models import DataSource
from workloads.storage.files import buckets


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_s3_client_connects_only_through_the_guard(scheme, monkeypatch):
    guard = Mock(**{"connect.side_effect": AddressNotAllowed()})
    monkeypatch.setattr(buckets, "outbound_guard", lambda: guard)
    monkeypatch.setattr(buckets, "release_connection", lambda: None)
    monkeypatch.setattr("time.sleep", lambda _: None)  # between botocore's tries
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        bucket = buckets.Bucket(DataSource(bucket="data", endpoint=f"{scheme}://127.0.0.1:{port}"), timeout=1)
        with pytest.raises(Conflict, match="is not called"):
            bucket.exists()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert guard.connect.call_args.args == ("127.0.0.1", port)
    assert guard.connect.call_args.kwargs["is_tls"] == (scheme == "https")
