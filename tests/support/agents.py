"""Real agents against a real server, with the test as the program. It says when each agent looks."""

import io
import json
import os
import tarfile
import threading
import zipfile
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from tests.support.experiments import Inside
from workloads.backends.agent.agent import Agent
from workloads.backends.agent.config import OUTPUTS, AgentConfig, OutputFolder
from workloads.backends.agent.review import ProgramState

ENDED = SimpleNamespace(pids=list, is_running=lambda: False)
_SECONDS = count(1_700_000_000)


def zipped(text):
    """A file in the format of `torch.save`."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("weights"), text)
    return content.getvalue()


def safetensors(data):
    header = json.dumps({"w": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def untarred(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {member.name: member.linkname or archive.extractfile(member).read() for member in archive}


class Worker:
    def __init__(self, folder, **config):
        self.checkpoints, self.work = folder / "checkpoints", folder / "work"
        outputs = [OutputFolder(OUTPUTS, str(self.work))]
        config = {"checkpoint_dir": str(self.checkpoints), "outputs": outputs, "restores": True, **config}
        self.checkpoints = Path(config["checkpoint_dir"])
        for needed in self.checkpoints, self.work, folder / "state":
            needed.mkdir(parents=True, exist_ok=True)
        self.agent = Agent(AgentConfig(str(folder / "state"), str(folder), 1, **{"upload_timeout": 0} | config))
        self.failure = self.agent.restore()
        self.agent.make_savers()

    def write(self, files, into=None, pause=1):
        """In this order, a second apart."""
        for _ in range(pause - 1):
            next(_SECONDS)
        for path, content in files.items():
            place = (into or self.checkpoints) / path
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(content)
            os.utime(place, (second := next(_SECONDS), second))
        return self

    def look(self, moment=ProgramState.RUNNING, open_files=()):
        inodes = {(path.stat().st_dev, path.stat().st_ino) for path in open_files}
        for saver in self.agent.savers.values():
            saver.save(moment, lambda: inodes)
        return self

    def save(self, files):
        return self.write(files, pause=100).look()

    def is_killed(self, open_files=()):
        return self.look(ProgramState.ENDED, open_files)

    def finish(self, program=ENDED):
        """In a pod, the agent's process would end here. No call of its may reach a later test."""
        before = set(threading.enumerate())
        report = self.agent.run(program)
        for thread in set(threading.enumerate()) - before:
            if "keep_reporting" in thread.name:
                thread.join()
        return report


class Stage:
    def __init__(self, cast, workers, url, folder):
        self.owner, self.workers, self.url, self.folder = cast.owner, workers, url, folder
        self.key, self.numbers = None, count()

    def submit(self, **fields):
        self.key = self.workers.until(self.owner.submit(**fields), "running").key
        return self

    def worker(self, worker=0, **config):
        """With folders of its own, which hold what the portal restores."""
        self.key or self.submit()
        facts = {"url": self.url, "token": Inside(self.key).token, "worker": worker}
        return Worker(self.folder / f"worker-{next(self.numbers)}", **facts | config)

    def next_attempt(self):
        self.owner.act("pause", self.key)
        self.workers.until(self.key, "paused")
        self.workers.look_at_everything()
        self.owner.act("resume", self.key)
        self.workers.until(self.key, "running")
        return self

    def restored(self):
        """The checkpoints' folder at the start of the next attempt."""
        return contents(self.next_attempt().worker().checkpoints)

    def checkpoints(self):
        return {row["name"]: row for row in self.owner.get(f"checkpoints/?workload={self.key}")["results"][::-1]}

    def download(self, name):
        return untarred(self.owner.download(f"checkpoints/{self.checkpoints()[name]['id']}/download/"))

    def timeline(self):
        return "\n".join(self.owner.timeline(self.key))
