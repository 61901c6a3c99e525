"""A web tool for workspaces, with the standard library alone. It repeats what it is sent, over HTTP or a websocket."""

import base64
import hashlib
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        has_token = headers.pop("authorization", "") == f"token {os.environ.get('JUPYTER_TOKEN')}"
        seen = json.dumps({"path": self.path, "headers": headers, "size": len(body), "has_token": has_token}).encode()
        if "sec-websocket-key" in headers:
            self.talk(headers["sec-websocket-key"], seen)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(seen))
        self.send_header("Set-Cookie", "own=1; Domain=localhost; Path=/")
        self.send_header("Set-Cookie", "turnwell-workspace=forged")
        self.end_headers()
        self.wfile.write(seen)

    do_POST = do_GET

    def talk(self, key, message):
        accept = base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n")
        self.wfile.write(b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n")
        self.close_connection = True
        while True:
            size = len(message)
            length = [size] if size < 126 else [126, *size.to_bytes(2)] if size < 2**16 else [127, *size.to_bytes(8)]
            self.wfile.write(bytes([0x82, *length]) + message)
            if len(head := self.rfile.read(2)) < 2 or head[0] & 15 == 8:
                return
            size = head[1] & 127
            size = size if size < 126 else int.from_bytes(self.rfile.read(2 if size == 126 else 8))
            mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
            message = (int.from_bytes(self.rfile.read(size)) ^ int.from_bytes(mask)).to_bytes(size)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["TURNWELL_PORT"])), Handler)
    print("listening", flush=True)
    server.serve_forever()
