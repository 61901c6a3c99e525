"""Other systems' ways to ask for a part of a GPU or for a MIG slice, as a workload's `gpus` and `gpu_memory`."""

import re
from fractions import Fraction
from math import ceil

from turnwell.conversions.result import Conversion
from turnwell.quantities import WHOLE_GPU, as_gpus

_MIG_PROFILE = re.compile(r"(?<![0-9])[0-9]g\.([0-9]{1,3})gb", re.IGNORECASE)


def memory_of_slice(name: str) -> str | None:
    """The `gpu_memory` for a name that holds a MIG profile, such as nvidia.com/mig-1g.10gb."""
    profile = _MIG_PROFILE.search(name)
    return f"{profile[1]}GB" if profile else None


def round_up_gpus(result: Conversion) -> None:
    """Only a single worker can have a part of a GPU, and only of one, in hundredths."""
    workload = result.workload
    resources = workload.get("resources", {})
    asked = resources.get("gpus")
    if not asked:
        return
    is_gang = workload.get("workers", 1) > 1 or "launcher" in workload
    gpus = ceil(asked) if is_gang or asked > 1 else as_gpus(ceil(Fraction(str(asked)) * WHOLE_GPU))
    if gpus != asked:
        rule = "A gang's workers have whole GPUs" if is_gang else "A part is in hundredths of one GPU"
        result.warnings.append(f"{rule}, so {asked} is rounded up to {gpus}.")
    resources["gpus"] = gpus
