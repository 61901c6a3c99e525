"""Input that is small to send and costly to read, and a portal to send it to under a memory cap."""

import gzip
import io
import json
import lzma
import re
import resource
import struct
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import httpx
import psutil

from tests.support.providers import certificate
from tests.support.waiting import eventually
from tests.support.workers import at_once
from workloads.backends.agent.config import ROUTE

MIB = 2**20
CAP = 250 * MIB
UNTOUCHED = 400 * MIB  # threads' stacks and freed heaps, which the kernel's limit counts and which take no memory
JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def many(item, count=None):
    """A JSON list, by default as long as a body can be."""
    return f"[{','.join([item] * (count or (8 * MIB - 200) // (len(item.encode()) + 1)))}]"


def keyed(count, value="0", prefix="-"):
    return "{" + ",".join(f'"{prefix}{number}":{value}' for number in range(count)) + "}"


def laughs():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))


def alias_tower():
    return "a0: &a0 x\n" + "".join(f"a{n}: &a{n} {'[' * 30}*a{n - 1}{']' * 30}\n" for n in range(1, 100))


def alias_text():
    return f"a: &a {'😀' * 90_000}\nb: {many('*a', 200)}\n"


def merges():
    return f"e: &e {{}}\na: &a {keyed(9000).replace(':', ': ')}\nb: {{<<: [*a, {many('*e', 30_000)[1:]}}}\nb: twice"


def tarred(members, **options):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", **options) as archive:
        for name, attributes in members:
            (member := tarfile.TarInfo(name)).pax_headers = attributes
            archive.addfile(member)
        return packed.getvalue()  # without its end, so that it can be repeated


def zip_of_entries(count):
    entry = b"PK\1\2" + bytes(24) + struct.pack("<H", 1) + bytes(16) + b"a"
    return b"PK\3\4" + entry * count + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, len(entry) * count, 4, 0)


def zip_with_bzip2():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("zeros", bytes(MIB))
    return packed.getvalue()


def xz_with_a_huge_dictionary():
    packed = lzma.compress(tarred([("a", {})]), lzma.FORMAT_ALONE, preset=0)
    return packed[:1] + struct.pack("<L", 2**31 + 2**23) + packed[5:]


class Bomb(NamedTuple):
    path: str
    body: Callable[[], str | bytes]
    status: int
    words: str
    kind: str = JSON
    headers: dict | None = None


def experiment(config, status, words):
    return Bomb(
        "/api/v1/experiments/",
        lambda: json.dumps({"project": "llm", "config": config()}, ensure_ascii=False),
        status,
        words,
    )


def code(body, status, words):
    return Bomb("/api/v1/code/?project=llm", body, status, words, "application/octet-stream")


ONE, BULK, SITE = "/api/v1/workloads/", "/api/v1/workloads/bulk/", "/api/v1/site/"
VALUES, DEEP = "limit of 250,000 values", "nested deeper"
BOMBS = {
    "9 MiB": Bomb(ONE, lambda: b" " * 9 * MIB, 413, "limit of 8 MiB"),
    "8 MiB of [": Bomb(ONE, lambda: "[" * 8 * MIB, 400, DEEP),
    "100,000 deep": Bomb(ONE, lambda: '{"a":' * 100_000 + "0" + "}" * 100_000, 400, DEEP),
    "2.8 million {}": Bomb(BULK, lambda: many("{}"), 400, VALUES),
    "2 million texts": Bomb(SITE, lambda: many('","'), 400, VALUES),
    "[] in UTF-16": Bomb(ONE, lambda: many("[]", 1_300_000).encode("utf-16"), 400, VALUES),
    "[] with an idempotency key": Bomb(SITE, lambda: many("[[]]"), 400, VALUES, headers={"Idempotency-Key": "k"}),
    "[] to a webhook": Bomb("/api/v1/webhooks/", lambda: f'{{"events":{many("[]")}}}', 400, VALUES),
    "[] to MLflow": Bomb("/api/2.0/mlflow/runs/log-batch", lambda: many("[]"), 400, VALUES),
    "[] from an agent": Bomb("/api/agent/parts/", lambda: many("[]"), 400, VALUES),
    "[] in a line of metrics": Bomb(
        "/api/agent/metrics/",
        lambda: json.dumps({"text": many("[]"), "first_line": 1, "timestamp": 0}),
        400,
        "at most",
    ),
    "one wide text": Bomb(ONE, lambda: f'{{"project":"😀{"a" * (8 * MIB - 99)}"}}', 400, "the limit is"),
    "one text of 2.7 million words": Bomb(
        "/api/v1/webhooks/", lambda: json.dumps({"name": "a", "events": "ab " * 2_700_000}), 400, "more than 1,000"
    ),
    "240,000 unknown fields": Bomb(ONE, lambda: keyed(240_000), 400, "far more than there are"),
    "240,000 bad variables": Bomb(ONE, lambda: f'{{"env":{keyed(240_000, "null")}}}', 400, "At most 1000"),
    "240 unknown fields in each of 1,000": Bomb(BULK, lambda: many(keyed(240), 1000), 400, "Unknown field"),
    "1,000 commands of 2,700 words": Bomb(
        BULK, lambda: json.dumps([{"project": "llm", "command": "ab " * 2700}] * 999 + [{}]), 400, "to split into words"
    ),
    "a site of 240,000 faults": Bomb(
        SITE,
        lambda: f'{{"environments":{many(keyed(1, many("0.5", 20), "args"), 10_000).replace("args0", "command")}}}',
        400,
        "in quotes",
    ),
    "a site of 40,000 bad entries": Bomb(
        SITE, lambda: json.dumps(dict.fromkeys(["pools", "people", "roles", "groups"], [{}] * 10_000)), 400, "required"
    ),
    "10,000 bad quotas": Bomb(SITE, lambda: f'{{"projects":[{{"quota":{keyed(10_000)}}}]}}', 400, "is not a name"),
    "an experiment with a 4 MiB key": experiment(lambda: {"k" * 4 * MIB: [0] * 200_000}, 400, "can take 64 KiB"),
    "YAML: aliases of aliases": experiment(laughs, 400, "limit of 40,000 values"),
    "YAML: aliases that deepen": experiment(alias_tower, 400, DEEP),
    "YAML: aliases of a long text": experiment(alias_text, 400, "longer than the limit of 8 MiB"),
    "YAML: merges": experiment(merges, 400, "limit of 40,000 values"),
    "YAML: 400,000 [": experiment(lambda: "[" * 400_000, 400, DEEP),
    "YAML: 2 MiB": experiment(lambda: many("a", MIB), 400, "larger than the limit"),
    "YAML in a form": Bomb(
        "/new/template/", lambda: urlencode({"name": "a", "workload": laughs()}), 400, "40,000 values", FORM
    ),
    "a form of 2.7 million escapes": Bomb(
        "/sign-in/", lambda: "email=" + "%41" * 2_700_000, 413, "The form is larger", FORM
    ),
    "a form of 690,000 escapes": Bomb("/sign-in/", lambda: "email=" + "%41" * 690_000, 413, "The form is larger", FORM),
    "a form to the API": Bomb(ONE, lambda: "a=" + "%41" * 2_700_000, 415, "as JSON", FORM),
    "a form of 500,000 fields": Bomb("/sign-in/", lambda: "a=1&" * 500_000, 400, "too many fields", FORM),
    "multipart of 30,000 parts": Bomb(
        "/sign-in/",
        lambda: '--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n' * 30_000,
        400,
        "too many fields",
        "multipart/form-data; boundary=b",
    ),
    "SAML of 1.5 MiB": Bomb(
        "/sso/corp/acs/", lambda: "SAMLResponse=" + "A" * (3 * MIB // 2), 400, "limit of 1 MiB", FORM
    ),
    "a zip of a million entries": code(lambda: zip_of_entries(1_000_000), 413, "too many entries"),
    "a zip packed with bzip2": code(zip_with_bzip2, 400, "not packed with deflate"),
    "a tar with 3 GiB of attributes": code(
        lambda: gzip.compress(tarred([(".", {"comment": "x" * 60_000})] * 100)) * 500, 413, "attributes are too long"
    ),
    "a tar of 500,000 implied folders": code(
        lambda: gzip.compress(tarred((f"{n}/{'a/' * 500}a", {}) for n in range(1000))), 413, "more than 50,000"
    ),
    "a tar with a 2 GiB dictionary": code(xz_with_a_huge_dictionary, 400, "not a whole tar"),
}

FILES = {
    "aliases of aliases": (laughs, "limit of 200,000 values"),
    "aliases that deepen": (alias_tower, DEEP),
    "aliases of a long text": (alias_text, "longer than the limit of 8 MiB"),
    "merges": (merges, "given twice"),
    "2 MiB of [": (lambda: "[" * 2 * MIB, DEEP),
    "3 MiB": (lambda: "#" * 3 * MIB, "larger than the limit of 2 MiB"),
}


class Target:
    """A running demo, under a hard limit on its memory."""

    def __init__(self, demo):
        self.demo, admin = demo, demo.admin
        saml = {"kind": "saml", "domains": ["corp.test"], "issuer": "urn:corp", "certificate": certificate("corp")}
        admin.apply(providers=[{"name": "corp", "sso_url": "http://127.0.0.1/sso", **saml}])
        key = admin.submit(0, command=["sh", "-c", "echo $MLFLOW_TRACKING_TOKEN | fold -w 20; sleep 3600"])
        self.attempt_token = "".join(eventually(lambda: admin.log(key)).split())  # whole, it would be masked
        self.http = httpx.Client(base_url=demo.url, timeout=120)
        self.http.get(demo.link)
        self.csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.http.get("/tokens/").text)[1]
        self.process = psutil.Process(demo.processes["demo"].pid)
        memory = self.process.memory_info()
        self.process.rlimit(resource.RLIMIT_DATA, (most := memory.data + CAP - memory.rss + UNTOUCHED, most))

    def allow_cpu(self, seconds):
        used = sum(self.process.cpu_times()[:2])
        self.process.rlimit(resource.RLIMIT_CPU, (int(used) + 1 + seconds, resource.RLIM_INFINITY))

    def request(self, bomb):
        token = self.attempt_token if bomb.path.startswith(ROUTE) else self.demo.admin.token
        headers = {"Authorization": f"Bearer {token}", "X-CSRFToken": self.csrf, "Content-Type": bomb.kind}
        return self.http.build_request("POST", bomb.path, content=bomb.body(), headers=headers | (bomb.headers or {}))

    def send_at_once(self, bomb, count):
        return at_once(*[partial(self.http.send, self.request(bomb))] * count)

    def forget_peak(self):
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        self.at_rest = self.peak

    @property
    def growth(self):
        return self.peak - self.at_rest

    @property
    def peak(self):
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) * 1024


def capped(cpu_seconds):
    """For a child process, before it starts."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
