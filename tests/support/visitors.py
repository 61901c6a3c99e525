"""A browser's way into a workspace, without the browser."""

import html
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from websockets.sync.client import connect

from tests.support.portals import RemoteCaller

TOOL = Path(__file__).with_name("tool.py")


def person(portal, email):
    """Signed in to the pages, and with a token of their own."""
    link = portal.admin.expect(201, "POST", f"people/{email}/sign-in-link/")["url"]
    pages = httpx.Client(base_url=portal.url, timeout=120)
    pages.get(link)
    csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', pages.get("/tokens/").text)[1]
    page = pages.post("/tokens/", data={"csrfmiddlewaretoken": csrf, "name": "test"}, follow_redirects=True).text
    caller = RemoteCaller(portal, re.search(r"tw_[\w-]+", page)[0])
    caller.pages, caller.csrf = pages, csrf
    return caller


class Visitor:
    def __init__(self, caller, key):
        self.caller, self.portal, self.cookies = caller, caller.portal, {}
        self.host = f"{key}.localhost:{self.portal.port}"
        self.origin = f"http://{self.host}"

    def headers(self, **more):
        return {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items()) or "a=b", **more}

    def request(self, method, path, content=None, **headers):
        headers = self.headers(Host=self.host, **headers)
        response = httpx.request(method, self.portal.url + path, content=content, headers=headers, timeout=120)
        self.cookies |= dict(each.partition(";")[0].split("=", 1) for each in response.headers.get_list("Set-Cookie"))
        return response

    def entry_link(self):
        """The portal's answer to being sent there, or the path that it leads on to."""
        page = self.caller.pages.get(self.request("GET", "/", Accept="text/html").headers["Location"])
        found = re.search(r'href="(http://[^"]+/\.turnwell/[^"]+)"', page.text)
        return html.unescape(found[1]).removeprefix(self.origin) if found else page

    def enter(self):
        assert urlsplit(self.request("GET", self.entry_link()).headers["Location"]).path == "/"
        return self

    def websocket(self, path, origin=None):
        return connect(
            f"ws://{self.host}{path}",
            sock=socket.create_connection(("127.0.0.1", self.portal.port)),
            origin=origin or self.origin,
            additional_headers=self.headers(),
            max_size=None,
            open_timeout=120,
            ping_interval=None,
        )
