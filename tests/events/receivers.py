"""Real servers on loopback: one for webhooks, and one for mail."""

import email
import email.policy
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from standardwebhooks import Webhook

from tests.support.waiting import free_port


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append(SimpleNamespace(path=self.path, headers=dict(self.headers), body=body))
        with suppress(OSError):
            answer = self.server.answer
            answer(self) if callable(answer) else self.reply(answer)

    do_GET = do_HEAD = do_CONNECT = do_POST

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answer` is a status, or a function of the request."""

    server_bind = TCPServer.server_bind  # without looking this machine's name up

    def __init__(self, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.calls, self.answer, self.closing = [], 204, threading.Event()
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def hang(self, request):
        self.closing.wait()

    def verified(self, secret):
        return [Webhook(secret).verify(call.body, call.headers) for call in list(self.calls)]

    @property
    def bodies(self):
        return [json.loads(call.body) for call in self.calls]


@contextmanager
def mail_server(port=None, **options):
    box = SimpleNamespace(port=port or free_port(), mails=[])

    async def take(server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        box.mails.append(SimpleNamespace(to=envelope.rcpt_tos, message=message, text=message.get_body().get_content()))
        return "250 OK"

    handler = SimpleNamespace(handle_DATA=take)
    controller = Controller(handler, hostname="127.0.0.1", port=box.port, server_hostname="mail.test", **options)
    controller.start()
    try:
        yield box
    finally:
        controller.stop()


def tls_for(name, folder):
    """A server's context, and a client's that trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    made = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    made = made.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := folder / f"{name}.pem").write_bytes(made.public_bytes(pem) + private)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(path)
    return SimpleNamespace(server=server, client=ssl.create_default_context(cafile=path), path=str(path))
