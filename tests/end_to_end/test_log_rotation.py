"""A real kubelet rotates a container's log at 10 MiB: once while the portal follows it, and once while it is down."""

import json
import re

import pytest

from tests.support.cluster import IMAGE
from tests.support.portals import Demo
from tests.support.waiting import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.nodes]

PATIENCE = 600
LINES = 3000  # of 4,000 bytes each, in one burst
UNTIL_WRITTEN = "until rm /tmp/written 2>/dev/null; do sleep 1; done"
SITE = {
    "pools": [{"name": "real", "selector": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}}],
    "departments": [{"name": "research", "quota": {"real": {"guaranteed": 1}}}],
    "projects": [{"name": "llm", "department": "research", "quota": {"real": {"guaranteed": 1}}}],
}
PROGRAM = f"""
import os, time

def wait_for(name):
    while not os.path.exists("/tmp/" + name):
        time.sleep(0.2)

print("quiet")
for burst in "followed", "unfollowed":
    wait_for(burst)
    for number in range({LINES}):
        print(f"{{burst}} {{number}} ".ljust(3999, "."))
        time.sleep(0.002)
    open("/tmp/written", "w").close()
wait_for("end")
raise SystemExit("the final traceback")
"""


def burst(name):
    return [f"{name} {number} " for number in range(LINES)]


def test_a_log_is_whole_through_a_rotation_and_one_in_an_outage_is_marked(cluster, portal_kubeconfig, tmp_path):
    (tmp_path / "site.json").write_text(json.dumps(SITE))
    options = "--site", tmp_path / "site.json", "--kubeconfig", portal_kubeconfig
    with Demo(tmp_path, TURNWELL_HELPER_IMAGE=IMAGE) as portal:
        portal.start(*options)
        resources = {"gpus": 1, "cpu": "100m", "memory": "128Mi"}
        key = portal.admin.submit(image=IMAGE, command=["python3", "-c", PROGRAM], resources=resources, max_restarts=0)
        eventually(lambda: portal.admin.log(key) == "quiet\n", PATIENCE, every=1)
        [pod] = cluster.pods(key)
        where = pod["metadata"]["name"], "-n", pod["metadata"]["namespace"], "-c", "main"

        def write_until_rotated(name):
            cluster.kubectl("exec", *where, "--", "sh", "-c", f"touch /tmp/{name}; {UNTIL_WRITTEN}")
            eventually(lambda: f"{name} 0 " not in cluster.kubectl("logs", *where), PATIENCE, every=3)

        try:
            write_until_rotated("followed")
            eventually(lambda: f"followed {LINES - 1} " in portal.admin.log(key, "offset=-5000"), PATIENCE, every=1)
            portal.stop()
            write_until_rotated("unfollowed")
            portal.start(*options)
            cluster.kubectl("exec", *where, "--", "touch", "/tmp/end")
            portal.admin.until(key, "failed", seconds=PATIENCE)
            lines = [line.rstrip(".") for line in portal.admin.log(key).splitlines()]
        finally:
            cluster.clear(pod["metadata"]["labels"]["turnwell/installation"])

    assert lines[: LINES + 1] == ["quiet", *burst("followed")]
    marker, *rest, last = lines[LINES + 1 :]
    assert re.fullmatch(r"\[Turnwell: output written after .* may be missing here\. .*\]", marker)
    whole_lines = rest[1:]  # the rotation may have cut the first
    assert whole_lines == burst("unfollowed")[LINES - len(whole_lines) :]
    assert last == "the final traceback"
