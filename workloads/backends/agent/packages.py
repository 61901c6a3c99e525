"""The agent's side of `pip`: it hands `pip_installer.py` to the program, and tells the portal what came of that."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from workloads.backends.agent import pip_installer
from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.pip_installer import (
    AGREED_FILE,
    FAILURE_FILE,
    REQUEST_FILE,
    RESOLVED_FILE,
    write_atomically,
)
from workloads.backends.agent.portal_client import PortalClient

INSTALLER_FILE = "install.py"
_MAX_FAILURE_LENGTH = 590


def packages_dir(reports_dir: str) -> Path:
    """It lies in none of the folders that are stored."""
    return Path(reports_dir, "packages")


class Packages:
    def __init__(self, config: AgentConfig, portal: PortalClient) -> None:
        self.config = config
        self.portal = portal
        self.folder = packages_dir(config.reports_dir)

    @property
    def needs_report(self) -> bool:
        """Only an attempt that resolves the requirements has anything to tell."""
        return bool(self.config.pip and self.config.url) and self.config.pip_pins is None

    @property
    def is_resolved(self) -> bool:
        return (self.folder / RESOLVED_FILE).exists()

    def prepare(self) -> None:
        config = self.config
        if not config.pip:
            return
        self.folder.mkdir(exist_ok=True)
        shutil.copyfile(pip_installer.__file__, self.folder / INSTALLER_FILE)
        request = {
            "requirements": config.pip,
            "code_dir": config.code_dir,
            "pins": config.pip_pins,
            "awaits_agreement": (config.is_gang or config.is_task) and self.needs_report,
        }
        write_atomically(self.folder / REQUEST_FILE, json.dumps(request))

    def report(self) -> None:
        """The portal keeps the first report, and answers every worker with that."""
        pins = json.loads((self.folder / RESOLVED_FILE).read_text())
        agreed = self.portal.call("POST", "packages/", {"pins": pins})["pins"]
        write_atomically(self.folder / AGREED_FILE, json.dumps(agreed))

    def failure(self) -> str:
        """Why the requirements could not be installed, or else the empty string. pip's last words matter most."""
        with suppress(OSError):
            text = (self.folder / FAILURE_FILE).read_text(errors="replace").strip()
            return text if len(text) <= _MAX_FAILURE_LENGTH else f"...{text[-_MAX_FAILURE_LENGTH:]}"
        return ""
