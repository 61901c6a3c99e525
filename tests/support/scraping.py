"""A real Prometheus with the chart's rules. It scrapes a portal, and a made-up past in which that portal was ill."""

import json
import re
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tests.support.portals import ROOT
from tests.support.prometheus import serving
from tests.support.waiting import eventually, free_port, service

FILES = ROOT / "deploy" / "chart" / "files"
MINUTES = 12


def _when_well(replica):
    text = replica.get("/metrics").text
    return not re.search(r"^turnwell_(live|ready)\S* 0", text, re.MULTILINE) and text


def past_of(replicas, illnesses, end, absent_when_well=()):
    """Each illness has a namespace. It is a metric's name, some of its labels, and its value by the minute."""
    samples = [
        (replica.port, sample)
        for replica in replicas
        for family in text_string_to_metric_families(eventually(lambda replica=replica: _when_well(replica)))
        for sample in family.samples
        if not sample.name.endswith("_bucket")
    ]
    samples += [(replicas[0].port, Sample(name, labels, 0)) for name, labels in absent_when_well]
    lines, now = [], time.time()
    for namespace, (name, chosen, value_in) in illnesses.items():
        for port, sample in samples:
            labels = sample.labels | {"namespace": namespace, "instance": f"{namespace}:{port}"}
            series = sample.name + "{" + ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items()) + "}"
            is_ill = sample.name == name and chosen.items() <= labels.items()
            for minute in range(MINUTES):
                at = end - 60 * (MINUTES - 1 - minute)
                value = sample.value + (at - now if "timestamp" in sample.name else 0)
                lines.append(f"{series} {value_in(minute) if is_ill else value} {1000 * at}\n")
    return "".join(lines)


class Prometheus:
    def __init__(self, address):
        self.http = httpx.Client(base_url=f"http://{address}/api/v1/", timeout=30)

    def get(self, path, **query):
        reply = self.http.get(path, params=query).json()
        assert reply["status"] == "success", (query, reply)
        return reply["data"]

    def query(self, query, **more):
        return self.get("query", query=query, **more)["result"]

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]


@contextmanager
def scraping(folder, replicas, past):
    with serving(lambda _: (200, past)) as teller:
        live = [{"targets": [f"127.0.0.1:{each.port}" for each in replicas], "labels": {"namespace": "live"}}]
        told = {"scrape_interval": "3s", "honor_labels": True, "static_configs": [{"targets": [teller]}]}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FILES / "alerts.yaml")],
            "scrape_configs": [{"job_name": "turnwell", "static_configs": live}, {"job_name": "past", **told}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        with (folder / "prometheus.log").open("w") as log:
            server = subprocess.Popen(
                [service("PROMETHEUS"), f"--web.listen-address={address}"], cwd=folder, stderr=log
            )
        prometheus = Prometheus(address)

        def has_scraped_all():
            with suppress(httpx.TransportError, ValueError):
                return len(prometheus.query("count_over_time((up == 1)[1m:1s]) > 2")) == len(replicas) + 1

        try:
            eventually(has_scraped_all, 90, every=0.3)
            yield prometheus
        finally:
            server.kill()
            server.wait()
