"""Runs as `sitecustomize` in each Python of a workload that shares a GPU, and holds PyTorch to its part of the memory.

PyTorch reads the limit from the environment only since 2.10, and then only if PYTORCH_CUDA_ALLOC_CONF is not set.
The images that need this most are old ones, so it uses nothing that Python 3.6 lacks.
"""

import importlib.machinery
import importlib.util
import os
import re
import sys
from contextlib import suppress
from typing import Any


class _ImportHook:
    """Imports nothing itself. It waits for the program to import torch.cuda, and then for that to set the GPU up."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name == "jaxlib" and os.environ.get("XLA_CLIENT_MEM_FRACTION"):
            # The program has set its own limit. JAX refuses both names together, and would then use the CPU.
            os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch.cuda" else None
        if not spec or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None

        class Loader(importlib.machinery.SourceFileLoader):
            def exec_module(self, module: Any) -> None:
                super().exec_module(module)
                with suppress(AttributeError):
                    module._lazy_call(lambda: _limit_memory(module))

        spec.loader = Loader(name, spec.origin)
        return spec


def _limit_memory(cuda: Any) -> None:
    """The workload's own setting wins. An error here would fail the program's first use of the GPU."""
    options = ",".join(os.environ.get(name, "") for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"))
    setting = re.search(r"per_process_memory_fraction\s*:\s*([\d.]+)", options)
    try:
        cuda.set_per_process_memory_fraction(float(setting[1] if setting else os.environ["TURNWELL_GPU_PART"]), 0)
    except Exception as error:
        print(f"[Turnwell: PyTorch could not be held to its part of the GPU's memory: {error!r}]", file=sys.stderr)


def _run_next_sitecustomize() -> None:
    """This has taken the place of the image's own, if it has one."""
    later_folders = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later_folders)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _ImportHook())
    _run_next_sitecustomize()
