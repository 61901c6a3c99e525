"""What a backend tells the agent."""

import json
from dataclasses import dataclass, field

from workloads.backends.agent.slurm_job import SlurmJob

# The kinds of folder that the agent stores.
CHECKPOINTS = "checkpoints"
OUTPUTS = "outputs"
HOME = "home"
EVENT_FILES = "tensorboard"  # copies of the event files that none of the others holds
INPUTS = "inputs"  # this one is only restored

ROUTE = "/api/agent/"


@dataclass(frozen=True)
class OutputFolder:
    kind: str
    path: str  # empty for a working folder inside the image, which the agent reaches through the program's process
    patterns: list[str] | None = None  # None selects what is new or changed


@dataclass(frozen=True)
class AgentConfig:
    state_dir: str  # the agent's own folder
    reports_dir: str  # a folder that is shared with the program, and holds the metrics file
    grace_period: int  # seconds from SIGTERM to SIGKILL
    upload_timeout: int  # seconds for storing, after the program has ended
    attempt: int = 1
    worker: int = 0
    is_gang: bool = False
    is_workspace: bool = False  # a workspace's files come back just as its user left them, environments included
    url: str = ""  # the portal's address. Without one, nothing is stored
    token: str = field(default="", repr=False)
    restores: bool = False  # the portal has files to restore
    earlier_steps: int = 0  # metric lines without a step are numbered from here
    checkpoint_dir: str = ""
    run_dir: str = ""  # the run's folder on a mounted volume, if `checkpoint_dir` is inside it
    code_dir: str = ""
    inputs_dir: str = ""  # empty if the workload has no inputs
    working_dir: str = ""  # empty for a folder of the image
    keeps_event_files: bool = False
    shows_event_files: bool = False  # this is a TensorBoard workspace
    pip: str | list[str] | None = None
    pip_pins: list[str] | None = None  # the versions that an earlier attempt has resolved
    is_task: bool = False  # of an array, whose tasks must agree on those versions
    outputs: list[OutputFolder] = field(default_factory=list)
    max_file_size: int = 2**62
    max_output_size: int = 2**62
    disk_limit: int = 2**62  # for all of the worker's local files, with the agent's own
    widens_modes: bool = False  # the program may run as another user than the agent
    authorities: str = ""  # PEM certificates to trust beside the public ones, for the portal's address
    slurm: SlurmJob | None = None

    @property
    def metrics_file(self) -> str:
        return f"{self.reports_dir}/metrics.jsonl"

    @property
    def event_copies_dir(self) -> str:
        return f"{self.state_dir}/event-files"

    @property
    def ca_bundle_file(self) -> str:
        return f"{self.reports_dir}/ca-bundle.crt"

    @property
    def has_outputs_in_image(self) -> bool:
        return any(not folder.path for folder in self.outputs)

    def to_json(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "AgentConfig":
        fields = json.loads(text)
        fields["outputs"] = [OutputFolder(**folder) for folder in fields["outputs"]]
        fields["slurm"] = SlurmJob(**fields["slurm"]) if fields["slurm"] else None
        return cls(**fields)
