"""The `network` fixture is the resolver, and refuses to dial what is not loopback. So a broken guard sends nothing."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest

from core.outbound import http_client
from core.outbound.addresses import AllowedDestination
from core.outbound.ssrf import SsrfGuard
from tests.events.receivers import Receiver, tls_for

PUBLIC, OTHER = "93.184.216.34", "93.184.216.35"
REFUSED = "not a public https address"
EMPTY_BUCKET = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


def post(url, *allowed):
    return http_client.post(SsrfGuard(allowed), url, b"{}", {})


@pytest.fixture
def public(network, tmp_path, monkeypatch):
    """A receiver with TLS, which stands in for hooks.example at a public address."""
    tls = tls_for("hooks.example", tmp_path)
    monkeypatch.setattr(http_client, "tls_context", lambda: tls.client)
    with Receiver(tls=tls.server) as receiver:
        network.names["hooks.example"], network.routes[PUBLIC] = [PUBLIC], receiver.port
        receiver.certificate = tls.path
        yield receiver


def test_no_internal_address_is_dialled_by_name_or_as_it_is(network):
    internal = """
        127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 198.18.0.1 192.0.0.8 224.0.0.1
        240.0.0.1 255.255.255.255 ::1 :: fe80::1 fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1
        ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b::7f00:1 64:ff9b:1::1 2002:a00:1:: 2001:0:a00:1::1
        2600::5efe:10.0.0.1
    """
    for address in internal.split():
        network.names |= {"one.example": [address], "both.example": [PUBLIC, address]}
        for host in "one.example", "both.example", f"[{address}]" if ":" in address else address:
            assert REFUSED in post(f"https://{host}:1/").error, address
    network.names |= {"2130706433": ["127.0.0.1"], "plain.example": [PUBLIC]}  # as the system reads that number
    for url in "https://2130706433:1/", "https://localhost:1/", "http://plain.example/":
        assert REFUSED in post(url).error
    assert network.dialled == []
    for address in PUBLIC, "2600::1", f"64:ff9b::{PUBLIC}":
        network.names["one.example"] = [address]
        assert "refused the connection" in post("https://one.example/").error
    assert len(network.dialled) == 3


def test_an_allowance_opens_only_what_it_names(network, receiver):
    network.names |= dict.fromkeys(["chat.corp", "a.b.corp", "notcorp"], ["127.0.0.1"])  # noqa: RUF024
    port = receiver.port
    for host, allowed, is_open in (
        ("127.0.0.1", "127.0.0.0/8", True),
        ("127.0.0.1", f"[::ffff:127.0.0.1]:{port}", True),
        ("chat.corp", f"127.0.0.1:{port}", True),
        ("chat.corp", "Chat.Corp.", True),
        ("a.b.corp", "*.corp", True),
        ("127.0.0.1", "127.0.0.1:1", False),
        ("127.0.0.1", "chat.corp", False),
        ("chat.corp", "chat.corp:1", False),
        ("notcorp", "*.corp", False),
    ):
        assert (post(f"http://{host}:{port}/", allowed).status == 204) == is_open, (host, allowed)
    for typed in "*", "10.0.0.1/8", "https://a.example", "a.example:0", "1.2.3", "a b", "":
        with pytest.raises(ValueError, match=r"is not|has a port"):
            AllowedDestination.parse(typed)


def test_a_name_is_looked_up_once_and_its_certificate_is_checked(network, public):
    answers = iter([[OTHER, PUBLIC], ["127.0.0.1"]])
    network.names |= {"hooks.example": lambda: next(answers), "other.example": [PUBLIC]}
    assert post("https://hooks.example/a?b=c#d").status == 204
    assert REFUSED in post("https://hooks.example/").error
    assert network.dialled == [OTHER, PUBLIC]
    assert "certificate was not accepted" in post("https://other.example/").error
    assert [(call.headers["Host"], call.path) for call in public.calls] == [("hooks.example", "/a?b=c")]


def test_no_redirect_is_followed(public, receiver):
    public.answer = lambda request: request.reply(307, Location=receiver.url)
    assert "Redirects are not followed" in post("https://hooks.example/", "127.0.0.1").error
    assert receiver.calls == []


def test_a_proxy_is_told_the_address_that_passed_and_no_internal_one(network, public, receiver):
    def tunnel(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", public.port)) as far:
            threading.Thread(target=pump, args=[request.connection, far], daemon=True).start()
            pump(far, request.connection)

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(4096):
                sink.sendall(data)

    receiver.answer, network.names["inside.example"] = tunnel, ["10.0.0.1"]
    network.proxies["https"] = receiver.url.replace("://", "://me:pass@")
    assert REFUSED in post("https://inside.example/").error
    assert post("https://hooks.example/").status == post("https://hooks.example/", "hooks.example").status == 204
    assert [call.path for call in receiver.calls] == [f"{PUBLIC}:443", "hooks.example:443"]
    assert (receiver.calls[0].headers["Proxy-Authorization"], network.dialled) == ("Basic bWU6cGFzcw==", [])
    receiver.answer = 403
    assert "proxy did not let it through" in post("https://hooks.example/").error


def test_a_call_ends_whatever_the_receiver_or_its_name_does(network, receiver, monkeypatch):
    def endless(first, again, pause):
        def answer(request):
            request.wfile.write(first)
            while not receiver.closing.wait(pause):
                request.wfile.write(again)

        return answer

    for answer, status, words in (
        (endless(b"HTTP/1.1 200 OK\r\n", b"A: " + b"a" * 9000 + b"\r\n", 0), None, "longer than 64 KiB"),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n", b"a" * 9000, 0), 200, ""),
        (endless(b"HTTP/1.1 200 OK\r\n\r\n", b"a", 0.02), 200, ""),
        (lambda request: request.wfile.write(b"hunter2\r\n"), None, "does not answer as HTTP"),
    ):
        receiver.answer = answer
        found = post(receiver.url, "127.0.0.1")
        assert (found.status, words in found.error) == (status, True), found
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 0.2)
    receiver.answer = endless(b"HTTP/1.1 200 OK\r\nA: ", b"a", 0.02)
    network.names["slow.example"] = lambda: receiver.closing.wait() and []
    for url in receiver.url, "https://slow.example/":
        assert "did not answer within" in post(url, "127.0.0.1").error
    assert "name is not known" in post("https://unknown.example/").error
    assert http_client.tls_context().verify_mode == ssl.CERT_REQUIRED


def test_a_webhook_whose_name_turns_inward_is_not_called(cast, workers, network, public):
    cast.lead.expect(201, "POST", "webhooks/", {"name": "own", "project": "llm", "url": "https://hooks.example/"})
    for address, words in (PUBLIC, ""), ("127.0.0.1", REFUSED):
        network.names["hooks.example"] = [address]
        cast.lead.expect(202, "POST", "webhooks/own/test/")
        workers.send()
        assert words in cast.lead.get("webhooks/own/")["error"]
    assert (network.dialled, len(public.calls)) == ([PUBLIC], 1)
    inward = {"slack_url": "https://hooks.example/"}
    assert REFUSED in cast.owner.expect(400, "PATCH", "notifications/preferences/", inward)["errors"]["slack_url"][0]


def test_administrators_keep_the_list(cast):
    typed = "Chat.Corp:8080\n10.0.0.0/8, ::ffff:10.1.1.1 chat.corp:8080"
    assert cast.admin.browser.post("/outbound/", {"allow": typed}).status_code == 302
    assert cast.admin.get("outbound/") == {"allow": ["chat.corp:8080", "10.0.0.0/8", "10.1.1.1"]}
    assert "Did you mean 10.0.0.0/8" in cast.admin.expect(400, "PATCH", "outbound/", {"allow": "10.0.0.1/8"})["detail"]
    cast.head.expect(403, "POST", "site/", {"outbound": {"allow": []}})
    assert cast.admin.expect(200, "PATCH", "outbound/", {"allow": None}) == {"allow": []}


def test_a_tenants_s3_endpoint_is_guarded_at_every_call(cast, network, receiver, monkeypatch):
    """All its names lead to loopback or nowhere, so this is safe even where botocore goes round the guard."""

    def attach(caller, status, name, endpoint):
        body = {"name": name, "kind": "bucket", "project": "llm", "bucket": "data", "read_only": True}
        return caller.expect(status, "POST", "data-sources/", body | {"endpoint": endpoint})

    def listing(status, name="store"):
        return cast.lead.expect(status, "GET", f"data-sources/{name}/files/")

    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    receiver.answer = lambda request: request.reply(200, EMPTY_BUCKET)
    endpoint = f"http://localhost:{receiver.port}"
    assert REFUSED in attach(cast.lead, 400, "store", endpoint)["errors"]["endpoint"][0]
    assert receiver.calls == []
    cast.admin.apply(outbound={"allow": f"127.0.0.1:{receiver.port}"})
    attach(cast.lead, 201, "store", endpoint)
    with Receiver() as elsewhere, monkeypatch.context() as patch:
        patch.setenv("http_proxy", elsewhere.url)
        for name in "no_proxy", "NO_PROXY":
            patch.delenv(name, raising=False)
        assert listing(200)["results"] == []
        before = len(receiver.calls)
        receiver.answer = lambda request: request.reply(307, Location=elsewhere.url, x_amz_bucket_region="eu-west-1")
        assert "redirect, which is not followed" in listing(409)["detail"]
        network.names["localhost"] = ["127.0.0.2"]
        assert REFUSED in listing(409)["detail"]
        assert (elsewhere.calls, len(receiver.calls)) == ([], before + 1)

    receiver.answer = lambda request: request.reply(200, EMPTY_BUCKET)
    cast.admin.apply(outbound={"allow": []})
    attach(cast.admin, 201, "vouched", receiver.url)
    attach(cast.lead, 201, "beside", receiver.url)
    assert listing(200, "beside")["results"] == []


def test_a_public_s3_endpoint_needs_no_allowance(cast, network, tmp_path, monkeypatch):
    tls = tls_for("localhost", tmp_path)
    monkeypatch.setenv("AWS_CA_BUNDLE", tls.path)
    with Receiver(tls=tls.server) as store:
        store.answer = lambda request: request.reply(200, EMPTY_BUCKET)
        network.names["localhost"], network.routes[PUBLIC] = [PUBLIC], store.port
        body = {"name": "store", "kind": "bucket", "project": "llm", "bucket": "data", "read_only": True}
        cast.lead.expect(201, "POST", "data-sources/", body | {"endpoint": "https://localhost:1"})
        assert (network.dialled, len(store.calls)) == ([PUBLIC], 1)


@pytest.mark.s3
def test_files_move_through_the_guard_to_a_real_store(cast, workers, network, s3):
    cast.admin.apply(outbound={"allow": s3.endpoint.removeprefix("http://")})
    cast.lead.expect(201, "POST", "credentials/", {"name": "keys", "project": "llm", "kind": "s3", **s3.keys})
    body = {"name": "store", "kind": "bucket", "project": "llm", "bucket": "guarded", "create": True}
    cast.lead.expect(201, "POST", "data-sources/", body | {"endpoint": s3.endpoint, "credential": "keys"})
    workers.deliver()
    content = b"x" * (9 * 2**20)  # in two parts
    assert cast.owner.upload("data-sources/store/file/?path=a", content).status_code < 300
    cast.owner.expect(204, "POST", "data-sources/store/rename/", {"path": "a", "to": "b"})
    assert cast.owner.download("data-sources/store/file/?path=b") == content
    assert set(network.dialled) == {"127.0.0.1"}
