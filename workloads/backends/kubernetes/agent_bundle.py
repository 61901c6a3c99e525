"""The agent's source as a zip, which travels in a variable. So any image with Python can run it."""

import base64
import io
import lzma
import zipfile
from functools import cache
from hashlib import sha256
from pathlib import Path

from workloads.backends import agent

SOURCE_VARIABLE = "TURNWELL_AGENT_SOURCE"
STATE_DIR = "/run/turnwell-agent"

# It blocks SIGTERM and takes the preStop hook's calls first, since a stop can come while Python is still importing.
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


def command(job: str) -> list[str]:
    return ["python3", "-I", "-S", "-c", _BOOTSTRAP, job]


@cache
def source() -> str:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(Path(agent.__file__).parent.glob("*.py")):
            archive.writestr(zipfile.ZipInfo(f"workloads/backends/agent/{path.name}"), path.read_bytes())
    return base64.b64encode(lzma.compress(packed.getvalue(), preset=1)).decode()


@cache
def config_map_name() -> str:
    """It changes with the source, so that two releases can overlap."""
    return f"turnwell-agent-{sha256(source().encode()).hexdigest()[:12]}"
