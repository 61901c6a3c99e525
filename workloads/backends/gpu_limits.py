"""The soft limits on GPU memory that a sharer gets, on any backend. Only programs that read them keep to them."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from turnwell.quantities import MIB, WHOLE_GPU, as_gpus
from workloads.backends.agent.stopper import SHELLS
from workloads.backends.plans import AttemptPlan, Program

_TORCH_OPTION = "per_process_memory_fraction"
_PYTHON_LAUNCHER = re.compile(r"i?python[\d.]*|torchrun|accelerate|deepspeed|jupyter(-.+)?|pytest|uv|conda")
_HOOK_SOURCE = (Path(__file__).parent / "launchers" / "turnwell_gpu_limit.py").read_text()
# NGC's images name their PyTorch in PYTORCH_VERSION. Prereleases of 2.9 and 2.10 may read PYTORCH_ALLOC_CONF without
# knowing the option, and would then fail. The hook alone holds those.
_INSTALL_HOOK = f"""\
hook=$1/turnwell-gpu-limit
[ -e "$hook/sitecustomize.py" ] || {{ mkdir -p "$hook" && printf %s "$2" >"$hook/sitecustomize.py"; }}
case $PYTORCH_VERSION in 2.9.0a*|2.10.0a*)
  PYTORCH_ALLOC_CONF=${{PYTORCH_ALLOC_CONF%{_TORCH_OPTION}:$TURNWELL_GPU_PART}}
  PYTORCH_ALLOC_CONF=${{PYTORCH_ALLOC_CONF%,}}
  [ -n "$PYTORCH_ALLOC_CONF" ] || unset PYTORCH_ALLOC_CONF
esac
export PYTHONPATH="$hook${{PYTHONPATH:+:$PYTHONPATH}}"
shift 2
exec "$@"
"""


def with_soft_limits(plan: AttemptPlan, gpu_memory: int | None, *, can_wrap: bool = True) -> AttemptPlan:
    """`gpu_memory` is the whole GPU's, if known. The limits win over the pool's variables, and not the workload's."""
    part = str(as_gpus(plan.gpu_part))
    own_names = {*plan.env, *plan.inputs.secret_env}
    limits = {
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or TensorFlow takes nearly all free memory at its start
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    if "XLA_CLIENT_MEM_FRACTION" not in {*own_names, *plan.pod_settings.env}:  # JAX refuses both names together
        # The empty value hides an image's own, such as AlphaFold's.
        limits |= {"XLA_PYTHON_CLIENT_MEM_FRACTION": part, "XLA_CLIENT_MEM_FRACTION": ""}
    facts = {"TURNWELL_GPU_PART": part}
    if gpu_memory:
        mebibytes = str(max(1, gpu_memory * plan.gpu_part // WHOLE_GPU // MIB))
        limits["TF_PER_DEVICE_MEMORY_LIMIT_MB"] = mebibytes
        facts["TURNWELL_GPU_MEMORY_MIB"] = mebibytes
    env = {name: value for name, value in limits.items() if name not in own_names} | dict(plan.env) | facts
    # Releases before 2.10 ignore this variable. They would fail on the option in PYTORCH_CUDA_ALLOC_CONF.
    options = {**plan.pod_settings.env, **plan.env}.get("PYTORCH_ALLOC_CONF", "").strip(", ")
    if (
        _TORCH_OPTION not in plan.env.get("PYTORCH_ALLOC_CONF", "")
        and "PYTORCH_ALLOC_CONF" not in plan.inputs.secret_env
    ):
        others = [option for option in options.split(",") if option and _TORCH_OPTION not in option]
        env["PYTORCH_ALLOC_CONF"] = ",".join([*others, f"{_TORCH_OPTION}:{part}"])
    return replace(plan, env=env, inputs=replace(plan.inputs, hooks_torch=can_wrap))


def may_be_entrypoints_arguments(plan: AttemptPlan) -> bool:
    """An entrypoint such as `python` or `ollama` takes `train.py` or `serve`, and would fail on a wrapper's words."""
    if not (plan.keep_entrypoint and plan.command) or plan.script:
        return False
    name = os.path.basename(plan.command[0])
    return name not in SHELLS and not _PYTHON_LAUNCHER.fullmatch(name)


def limit_wrapper(plan: AttemptPlan, program: Program, reports_dir: str) -> tuple[str, ...]:
    """The words that go before the command. An image's own command is not known, and cannot be wrapped."""
    return hook_wrapper(reports_dir) if plan.inputs.hooks_torch and (program.command or program.script) else ()


def hook_wrapper(reports_dir: str) -> tuple[str, ...]:
    return "sh", "-c", _INSTALL_HOOK, "sh", reports_dir, _HOOK_SOURCE


def has_hook(started_with: Sequence[str]) -> bool:
    return any("/turnwell-gpu-limit\n" in word for word in started_with)
