"""Plain JSON to and from an API server. The `kubernetes` package supplies credentials and TLS, not models."""

import json
import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3 import exceptions

from workloads.backends.protocol import Denied, Rejected, Unreachable

Json = dict[str, Any]

IN_CLUSTER = "in-cluster"
CONNECT_TIMEOUT = 5
READ_TIMEOUT = 15
PAGE = 500
_BRIEFLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
HEADERS_LAST = 10  # seconds. The client renews a token minutes before it expires

logger = logging.getLogger(__name__)


class ApiNotFound(Denied):
    """404."""


class ApiConflict(Denied):
    """409: the name is taken, or the object has changed."""


class Expired(Unreachable):
    """410: the list or watch must begin again."""


class NotYet(Rejected):
    """400, which for a log means that the container has not started."""


class KubernetesApi:
    def __init__(self, kubeconfig: str, context: str = "", before_call: Callable[[], None] = lambda: None) -> None:
        """`kubeconfig` is a file's path, or IN_CLUSTER for the pod's own service account.

        `before_call` lets the caller give up what it must not hold while it waits for the cluster.
        """
        self.before_call = before_call
        self.kubeconfig = kubeconfig
        self.context = context
        self._session: tuple[Any, urllib3.PoolManager] | None = None
        self._headers: dict[str, str] = {}
        self._headers_until = 0.0
        self._connecting = threading.Lock()

    def call(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        with self.open(method, path, body, query) as response:
            return _json_in(response)

    def find(self, path: str) -> Json | None:
        try:
            return self.call("GET", path)
        except ApiNotFound:
            return None

    def create(self, path: str, item: Json) -> Json | None:
        """`item` with the metadata that it was given, or None if its name is taken."""
        try:  # its warnings would go unread
            with self.open("POST", path, item, {"fieldValidation": "Ignore"}, accept=_BRIEFLY) as response:
                return item | {"metadata": _json_in(response)["metadata"]}
        except ApiConflict:
            return None

    def delete(self, path: str, item: Json | None = None) -> None:
        """With the `item` as it was read, only that very object."""
        options = {"preconditions": {"uid": item["metadata"]["uid"]}} if item else {}
        with suppress(ApiNotFound, ApiConflict):
            self.call("DELETE", path, {"propagationPolicy": "Background", **options})

    def pages(self, path: str, **query: Any) -> Iterator[Json]:
        more: dict[str, Any] = {}
        while True:
            page = self.call("GET", path, limit=PAGE, **query, **more)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            more = {"continue": token}

    def items(self, path: str, **query: Any) -> list[Json]:
        return [item for page in self.pages(path, **query) for item in page.get("items") or []]

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, Any],
        timeout: float = READ_TIMEOUT,
        accept: str = "*/*",
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        address = f"{path}?{urlencode(query)}" if query else path
        try:
            response = self._send(method, address, body, timeout, accept)
            if response.status == 401:
                response.drain_conn()
                response = self._send(method, address, body, timeout, accept, afresh=True)
            try:
                if response.status >= 300:
                    raise error_for(response.status, message_in(response.read()))
                yield response
            finally:
                # A connection with unread data cannot be used again.
                if not response.isclosed():  # type: ignore[attr-defined]
                    response.close()
                response.release_conn()
        except (exceptions.HTTPError, OSError) as error:
            raise Unreachable(plainly(error)) from error

    def credentials(self, *, afresh: bool = False) -> tuple[Any, urllib3.PoolManager, dict[str, str]]:
        """The client's configuration, its connections, and the headers that say who calls. Every call starts here."""
        self.before_call()
        if afresh:  # the file may hold fresher ones by now
            self._session = None
        try:
            configuration, connections = self._connect()
            if afresh or time.monotonic() > self._headers_until:
                self._headers = {each["key"]: each["value"] for each in configuration.auth_settings().values()}
                self._headers_until = time.monotonic() + HEADERS_LAST
        except Exception as error:
            # The error's own text can quote the file, and so its secrets.
            logger.warning("The credentials in %s could not be loaded (%s).", self.kubeconfig, type(error).__name__)
            of = f" for the context '{self.context}'" if self.context else ""
            raise Unreachable(f"the portal's credentials{of} could not be loaded") from None
        return configuration, connections, dict(self._headers)

    def _send(
        self, method: str, address: str, body: Json | None, timeout: float, accept: str, *, afresh: bool = False
    ) -> urllib3.BaseHTTPResponse:
        configuration, connections, headers = self.credentials(afresh=afresh)
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers |= {"User-Agent": "turnwell", "Accept": accept}
        return connections.urlopen(
            method,
            configuration.host + address,
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=timeout),
            retries=False,
            preload_content=False,
        )

    def _connect(self) -> tuple[Any, urllib3.PoolManager]:
        with self._connecting:
            if not (session := self._session):
                configuration = load_configuration(self.kubeconfig, self.context)
                from kubernetes.client.rest import RESTClientObject

                session = self._session = configuration, RESTClientObject(configuration).pool_manager
            return session


def load_configuration(kubeconfig: str, context: str = "") -> Any:
    from kubernetes import client, config  # slow to import, and the local backend never needs it

    configuration = client.Configuration()
    if kubeconfig == IN_CLUSTER and not context:
        config.load_incluster_config(client_configuration=configuration)
    else:
        config.load_kube_config(kubeconfig, context or None, configuration, persist_config=False)
    configuration.connection_pool_maxsize = 32
    return configuration


def error_for(status: int, message: str) -> Exception:
    if status == 401:
        return Unreachable("it does not accept the portal's credentials")
    kinds = {400: NotYet, 403: Denied, 404: ApiNotFound, 409: ApiConflict, 410: Expired, 413: Rejected, 422: Rejected}
    return kinds[status](message) if status in kinds else Unreachable(f"it answers {status}: {message}")


def _json_in(response: urllib3.BaseHTTPResponse) -> Json:
    try:
        return json.loads(response.read())
    except ValueError:
        raise Unreachable("what answers at its address is not a Kubernetes API server") from None


def message_in(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])[:1000].rstrip(".")
    except (ValueError, KeyError, TypeError):
        return "no reason was given"


def plainly(error: Exception) -> str:
    match error:
        case exceptions.NameResolutionError():
            return "its host name does not resolve"
        case exceptions.NewConnectionError() | ConnectionRefusedError():
            return "its API server takes no connection"
        case exceptions.TimeoutError() | TimeoutError():
            return "its API server does not answer in time"
        case exceptions.SSLError() | ssl.SSLError():
            return "its TLS certificate or handshake was not accepted"
    return "the connection to its API server broke"


Api = KubernetesApi  # MOVED

Clash = ApiConflict  # MOVED

Missing = ApiNotFound  # MOVED
