"""The doctor's checks of storage, sign-in, mail and the portal's own addresses."""

import shutil
import socket
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiosmtpd.smtp import AuthResult

from portal.doctor import access, addresses, mail, storage
from tenants.models import Provider
from tests.events.receivers import mail_server, tls_for
from tests.support.buckets import client_of, new_bucket
from tests.support.cast import python
from tests.support.providers import MockProvider, RealProviders, certificate
from tests.support.relay import Relay
from tests.support.waiting import free_port
from tests.workloads.storage.test_code import send, tar


def test_a_folder_is_tried_and_left_as_it_was(settings, tmp_path, examine, monkeypatch):
    settings.DATA_DIR = tmp_path / "data"
    assert examine(storage.check_folders).saying(f"deleted in {tmp_path},")[0] == "ok"
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(storage, "MIN_FREE_BYTES", 2**70)
    assert examine(storage.check_folders).saying(f"deleted in {tmp_path},")[0] == "warning"
    (tmp_path / "data").touch()
    assert examine(storage.check_folders).saying("No file can be kept")[0] == "failure"


def test_files_that_the_database_knows_and_the_storage_lacks(cast, workers, examine, settings, tmp_path):
    send(cast.owner, tar(("a", b"a")))
    workers.until(cast.owner.submit(command=python("print('x' * 300_000)")), "succeeded")
    assert not examine(storage.check_stored_files).troubles
    settings.FILES_BUCKET = settings.CHECKPOINT_BUCKET = {"bucket": "new"}
    assert examine(storage.check_folders).saying("still holds files")[0] == "warning"
    shutil.rmtree(tmp_path / "files")
    assert examine(storage.check_stored_files).saying("not in the storage: code, logs")[0] == "failure"


@pytest.mark.parametrize(("prefix", "tried"), [("", ""), ("a//b", "a/b"), (".portal/v1.", ".portal/v1.")])
def test_a_bucket_is_tried_under_its_own_prefix(examine, monkeypatch, prefix, tried):
    monkeypatch.setattr(
        "workloads.storage.portal_bucket.BucketStorage", bucket := Mock(side_effect=OSError(0, "it is away"))
    )
    examine(storage.check_bucket, "NAME", {"prefix": prefix, "endpoint": "http://localhost"})
    assert bucket.call_args.args[0]["prefix"] == tried


@pytest.mark.s3
def test_a_bucket_is_tried_and_left_as_it_was(s3, examine):
    where = new_bucket(s3)
    assert examine(storage.check_bucket, "NAME", where | {"prefix": "a/b"}).saying("written, read")[0] == "ok"
    assert not client_of(s3).list_objects_v2(Bucket=where["bucket"]).get("Contents")
    found = examine(storage.check_bucket, "NAME", where | {"secret_access_key": "hunter2"})
    assert "Mend NAME" in found.saying("the secret access key is wrong")[1]


@pytest.mark.sso
def test_a_real_provider_while_it_runs_and_once_it_is_down(cast, examine, tmp_path):
    assert examine(access.check_sign_in).saying("No provider is connected")[0] == "warning"
    real = RealProviders(tmp_path, "http://127.0.0.1:8000")
    try:
        provider = Provider.objects.create(name="corp", issuer=f"{real.url}/oidc")
        assert examine(access.check_provider, provider).saying("publishes its keys")[0] == "ok"
    finally:
        real.close()
    assert examine(access.check_provider, provider).saying("takes no connection")[0] == "failure"
    assert not examine(access.check_sign_in)


def test_a_provider_under_another_name_and_a_certificate_that_ends(examine):
    mock = MockProvider()
    found = examine(access.check_provider, Provider(name="corp", issuer=f"{mock.issuer}/"))
    mock.close()
    assert found.saying("calls itself")[0] == "failure"
    saml = Provider(name="old", kind="saml", certificate="".join(certificate("one").splitlines()[1:-1]))
    assert examine(access.check_provider, saml).saying("certificate is valid until")[0] == "warning"


def test_the_mail_server_is_logged_in_to_and_sent_nothing(settings, examine, tmp_path, monkeypatch):
    def authenticator(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right", handled=False)

    tls = tls_for("localhost", tmp_path)
    with mail_server(tls_context=tls.server, authenticator=authenticator, auth_required=True) as box:
        settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_USE_TLS = "localhost", box.port, True
        settings.DEFAULT_FROM_EMAIL = "Turnwell <portal@test.example>"
        assert examine(mail.check_mail).saying("certificate that is not trusted")[0] == "failure"
        monkeypatch.setenv("SSL_CERT_FILE", tls.path)
        assert examine(mail.check_mail).saying("answers 530")[0] == "failure"
        settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD = "portal", "hunter2"
        assert examine(mail.check_mail).saying("refuses the login")[0] == "failure"
        settings.EMAIL_HOST_PASSWORD = "right"
        assert examine(mail.check_mail).saying("takes mail from")[0] == "ok"
        assert not box.mails


@pytest.fixture
def names(monkeypatch):
    """Every name leads to loopback, and no resolver is asked."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more))
    monkeypatch.setenv("no_proxy", "*")


@pytest.mark.slow
def test_the_portals_addresses_are_called(demo, settings, examine, names, monkeypatch):
    settings.PUBLIC_URL, settings.CALLBACK_URL = demo.url, f"http://portal.test:{demo.port}"
    assert examine(addresses.check_callback).saying("leads to the portal")[0] == "ok"
    settings.WORKSPACE_DOMAIN = "work.test"
    assert "Host header" in examine(addresses.check_workspaces).saying("answers 400")[1]
    settings.WORKSPACE_DOMAIN = "LOCALHOST"  # the demo's, spelt so that it is called
    assert examine(addresses.check_workspaces).saying("leads to the portal")[0] == "ok"


def test_addresses_that_lead_nowhere(settings, examine, names):
    with Relay(SimpleNamespace(url="http://127.0.0.1")) as proxy:
        proxy.faults.append((502, {}))
        settings.PUBLIC_URL = proxy.url
        assert examine(addresses.check_public_url).saying("answers 502")[0] == "failure"
    for url, words, status in [
        ("", "Pods have no address", "warning"),
        ("http://localhost:8000", "is the pod itself", "failure"),
        (f"http://portal.test:{free_port()}", "cannot be reached from here", "warning"),
    ]:
        settings.CALLBACK_URL = url
        assert examine(addresses.check_callback).saying(words)[0] == status
    settings.WORKSPACE_DOMAIN = "10.0.0.7"
    assert examine(addresses.check_workspaces).saying("is an IP address")[0] == "warning"
