"""Packs the agent's source into one environment variable, so that any image with Python can run the agent.

Linux starts no process that has a variable of 128 KiB or more, which limits how far the source can grow.
"""

import base64
import io
import lzma
import zipfile
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Literal

from workloads.backends import agent

SOURCE_VARIABLE = "TURNWELL_AGENT_SOURCE"
STATE_DIR = "/run/turnwell-agent"

# A stop can come while Python is still importing. So the bootstrap first blocks SIGTERM, through the built-in module
# behind `signal`, and opens the preStop hook's port before it imports the rest of the agent.
_BOOTSTRAP = f"""\
import _signal, os, sys
if sys.argv[1] == "run": _signal.pthread_sigmask(_signal.SIG_BLOCK, [15])
if sys.version_info < (3, 11): sys.exit("the portal's TURNWELL_HELPER_IMAGE needs Python 3.11 or newer")
if not os.path.exists("{STATE_DIR}/source"):
    import base64, io, lzma, zipfile
    packed = lzma.decompress(base64.b64decode(os.environ["{SOURCE_VARIABLE}"]))
    zipfile.ZipFile(io.BytesIO(packed)).extractall("{STATE_DIR}/source")
sys.path.insert(0, "{STATE_DIR}/source")
from workloads.backends.agent.hook import listen
hook = listen() if sys.argv[1] == "run" else None
from workloads.backends.agent.pod import main
os._exit(main(sys.argv[1], hook))
"""


def command(job: Literal["restore", "unpack", "run"]) -> list[str]:
    return ["python3", "-I", "-S", "-c", _BOOTSTRAP, job]


@cache
def source() -> str:
    """The agent's modules as a zip, compressed with xz, in base64."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(Path(agent.__file__).parent.glob("*.py")):
            archive.writestr(zipfile.ZipInfo(f"workloads/backends/agent/{path.name}"), path.read_bytes())
    return base64.b64encode(lzma.compress(packed.getvalue(), preset=1)).decode()


@cache
def config_map_name() -> str:
    """The name changes with the source, so that two releases can run side by side."""
    return f"turnwell-agent-{sha256(source().encode()).hexdigest()[:12]}"
