"""The variables through which torchrun, mpirun and web tools find their bearings, on any backend."""

from workloads.backends.plans import TORCH, Plan

TORCH_PORT = 29500


def rank_variables(plan: Plan) -> tuple[str, ...]:
    """Each holds the worker's own number."""
    return ("TURNWELL_WORKER", *(("RANK", "NODE_RANK", "PET_NODE_RANK") if plan.framework == TORCH else ()))


def torch_variables(plan: Plan, master: str, port: int) -> dict[str, str]:
    """A script that is run directly is one rank on each worker. torchrun reads PET_*, and sets the rest anew.

    A worker with several GPUs gets no LOCAL_RANK. Lightning would take that to mean that a launcher has started all
    the ranks, and would wait for them.
    """
    is_one_rank = plan.processes == 1 and plan.resources.gpus <= 1
    rendezvous = {"MASTER_ADDR": master, "MASTER_PORT": str(port)}
    return {
        **rendezvous,
        "WORLD_SIZE": str(plan.workers),
        **({"LOCAL_RANK": "0"} if is_one_rank else {}),
        **{f"PET_{name}": value for name, value in rendezvous.items()},
        "PET_NNODES": str(plan.workers),
        "PET_NPROC_PER_NODE": str(plan.processes),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(plan.grace_period),
    }


def mpi_variables(hostfile: str) -> dict[str, str]:
    """Open MPI 5 ignores version 4's names, and would then run every rank on the launcher."""
    return {
        "OMPI_MCA_orte_default_hostfile": hostfile,
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "PRTE_MCA_prte_default_hostfile": hostfile,
        "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "TURNWELL_HOSTFILE": hostfile,
    }


def tool_variables(port: int | None) -> dict[str, str]:
    return {"TURNWELL_PORT": str(port), "JUPYTER_PORT": str(port)} if port else {}
