"""Makes `turnwell-client` from the package that this portal runs, so that the two always match."""

import base64
import hashlib
import io
import re
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import turnwell

_TOP = "turnwell/__init__.py"
NEEDS = "click", "httpx", "pathspec", "pydantic", "ruamel.yaml", "websockets"


@dataclass(frozen=True)
class Wheel:
    version: str
    content: bytes

    @property
    def name(self) -> str:
        return f"turnwell_client-{self.version}-py3-none-any.whl"


@cache
def client_wheel() -> Wheel:
    """Every process makes the same bytes. The version ends in their digest, or pip would take an upgrade for none."""
    package, portal = Path(turnwell.__file__).parent, metadata.distribution("turnwell-portal")
    sources = sorted([*package.rglob("*.py"), package / "py.typed"])
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in sources}
    needs = [each for each in portal.requires or () if re.split(r"[^\w.-]", each.lower().replace("-", "."))[0] in NEEDS]
    version = f"{turnwell.__version__}+c{hashlib.sha256(repr((files, needs)).encode()).hexdigest()[:8]}"
    files[_TOP] = files[_TOP].replace(f'"{turnwell.__version__}"'.encode(), f'"{version}"'.encode())
    fields = [
        "Metadata-Version: 2.1",
        "Name: turnwell-client",
        f"Version: {version}",
        "Summary: The command line and the SDK of Turnwell",
        "License: Apache-2.0",
        f"Requires-Python: {portal.metadata['Requires-Python']}",
        *(f"Requires-Dist: {each}" for each in needs),
    ]
    info = f"turnwell_client-{version}.dist-info"
    texts = {
        "METADATA": "\n".join(fields),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: turnwell\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "entry_points.txt": "[console_scripts]\nturnwell = turnwell.__main__:start",
        "LICENSE": portal.read_text("licenses/LICENSE") or "Apache-2.0",
    }
    files |= {f"{info}/{name}": f"{text}\n".encode() for name, text in texts.items()}
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            (member := zipfile.ZipInfo(name)).external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return Wheel(version, packed.getvalue())


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
