"""Has an S3 client make every connection through the outbound guard."""

import socket
from typing import Any

from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool
from urllib3.exceptions import NewConnectionError

from core.outbound.ssrf import Deadline, SsrfGuard
from turnwell.errors import Conflict


def put_under_guard(client: Any, guard: SsrfGuard) -> None:
    """The client must have no proxies. botocore has no public way to say how it connects."""
    pools = client._endpoint.http_session._manager.pool_classes_by_scheme
    pools["http"] = _guarded(AWSHTTPConnectionPool, guard, is_tls=False)
    pools["https"] = _guarded(AWSHTTPSConnectionPool, guard, is_tls=True)
    client.meta.events.register("response-received.s3", _refuse_redirect)


def _guarded(pool: Any, guard: SsrfGuard, *, is_tls: bool) -> Any:
    class Connection(pool.ConnectionCls):
        def _new_conn(self) -> socket.socket:
            try:
                link = guard.connect(self.host, self.port, is_tls=is_tls, deadline=Deadline(self.timeout))
            except OSError as error:
                raise NewConnectionError(self, type(error).__name__) from None
            link.settimeout(self.timeout)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return link

    class Pool(pool):
        ConnectionCls = Connection

    return Pool


def _refuse_redirect(response_dict: dict[str, Any] | None, **_: Any) -> None:
    if response_dict and 300 <= response_dict["status_code"] < 400:
        raise Conflict("The store answered with a redirect, which is not followed. Check its endpoint and region.")
