"""Has an S3 client make every connection through the outbound guard.

Neither botocore nor urllib3 has a public way to say how a socket is made, so this module uses a private attribute of
each. Their versions are bounded for that reason, and `test_s3_guard.py` tests both uses.
"""

import socket
from typing import Any

from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool
from urllib3.exceptions import NewConnectionError

from core.outbound.ssrf import Deadline, SsrfGuard
from turnwell.errors import Conflict


def guard_s3_client(client: Any, guard: SsrfGuard) -> None:
    """The client must have no proxies, since botocore would reach those through other pool_classes."""
    pool_classes = client._endpoint.http_session._manager.pool_classes_by_scheme
    pool_classes["http"] = _guarded_pool_class(AWSHTTPConnectionPool, guard, is_tls=False)
    pool_classes["https"] = _guarded_pool_class(AWSHTTPSConnectionPool, guard, is_tls=True)
    client.meta.events.register("response-received.s3", _refuse_redirect)


def _guarded_pool_class(pool_class: Any, guard: SsrfGuard, *, is_tls: bool) -> type:
    class GuardedConnection(pool_class.ConnectionCls):
        def _new_conn(self) -> socket.socket:
            try:
                sock = guard.connect(self.host, self.port, is_tls=is_tls, deadline=Deadline(self.timeout))
            except OSError as error:
                raise NewConnectionError(self, type(error).__name__) from None
            sock.settimeout(self.timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return sock

    class GuardedPool(pool_class):
        ConnectionCls = GuardedConnection

    return GuardedPool


def _refuse_redirect(response_dict: dict[str, Any] | None, **_: object) -> None:
    if response_dict and 300 <= response_dict["status_code"] < 400:
        raise Conflict("The store answered with a redirect, which is not followed. Check its endpoint and region.")
