"""Lists the checks of a new test, and says at once which of them cannot be made, and why."""

from collections import defaultdict

from django.conf import settings

from portal.models import PoolCheck, PoolTest
from portal.pooltest.bandwidths import latest_measurements
from portal.pooltest.basic_checks import gpu_vendor
from portal.pooltest.environments import advice_without_environment
from portal.pooltest.specs import MAX_NODES
from portal.pooltest.verdicts import Verdict, failed, skipped
from quotas.models.windows import NodeConditions
from quotas.scheduler.work import format_node_names
from quotas.selectors.pool_state import empty_pool_state
from turnwell.errors import FieldErrors, quoted, suggest_names
from workloads.selectors.node_map import natural_order

Kind = PoolCheck.Kind

_READY = "ready"


class Planner:
    """`test` is not saved yet. Its `notes` are filled in along the way."""

    def __init__(self, test: PoolTest, *, wants_nccl: bool) -> None:
        self.test = test
        self.pool = test.pool
        self.wants_nccl = wants_nccl
        self.state = empty_pool_state(self.pool, self.pool.quotas.none())
        conditions = NodeConditions()
        nodes = sorted(self.pool.nodes.all(), key=natural_order)
        self.conditions = {node.name: conditions.condition_for(node) for node in nodes}
        self.with_unhealthy_gpus = [node.name for node in nodes if node.unhealthy_gpus]
        self.can_add_nodes = bool(self.pool.max_nodes) and not settings.LOCAL_BACKEND and not test.nodes

    def plan(self) -> list[PoolCheck]:
        self._check_chosen_nodes()
        usable = self._usable_nodes()
        verdicts = {
            Kind.ADMISSION: self._admission_verdict(usable),
            Kind.GPUS: self._gpus_verdict(),
            Kind.PORTAL: None if settings.CALLBACK_URL else _NO_CALLBACK,
            Kind.STORE: None,
            Kind.VOLUME: None,
        }
        if self.pool.gpu_sharing:
            verdicts[Kind.SHARING] = self._gpus_verdict()
        return [*(_new_check(kind, verdict) for kind, verdict in verdicts.items()), *self._nccl_checks(usable)]

    def _check_chosen_nodes(self) -> None:
        errors = FieldErrors()
        for name in self.test.nodes:
            if name not in self.conditions:
                suggestion = suggest_names(name, self.conditions)
                errors.add("nodes", f"Node {quoted(name)} is not in pool {self.pool.name}. {suggestion}")
            elif self.conditions[name] != _READY:
                errors.add("nodes", f"Node {name} takes no work, since it is {self.conditions[name]}. Leave it out.")
        errors.raise_if_any()

    def _usable_nodes(self) -> list[str]:
        names_by_condition = defaultdict[str, list[str]](list)
        for name, condition in self.conditions.items():
            if name in self.test.nodes or not self.test.nodes:
                lacks_gpus = condition == _READY and self.state.shapes.has_gpus and not self._gpus_of(name)
                names_by_condition["offering no GPU" if lacks_gpus else condition].append(name)
        usable = names_by_condition.pop(_READY, [])
        for condition, names in names_by_condition.items():
            self.test.notes.append(f"Left out as {condition}: {format_node_names(names)}.")
        unhealthy = [name for name in self.with_unhealthy_gpus if name in usable]
        if unhealthy:
            self.test.notes.append(f"Some GPUs are unhealthy on {format_node_names(unhealthy)}.")
        return usable

    def _gpus_of(self, name: str) -> int:
        return self.state.nodes[name].capacity.gpus if name in self.state.nodes else 0

    def _admission_verdict(self, usable: list[str]) -> Verdict | None:
        pool = self.pool
        if pool.cluster.unavailable_reason:
            return failed(pool.cluster.unavailable_reason, "Run `turnwell doctor` on the portal, which says why.")
        if usable or self.can_add_nodes:
            return None
        if not self.conditions:
            fix = "Set the pool's `selector` to its nodes' labels, or its `max_nodes` if an autoscaler adds them."
            return failed("No node belongs to the pool.", "Set the pool's `nodes`." if settings.LOCAL_BACKEND else fix)
        fix = "Make a node ready, uncordon it, or end its maintenance. For a taint, add to the pool's `tolerations`."
        return failed("None of the nodes can take work.", fix)

    def _gpus_verdict(self) -> Verdict | None:
        resource = self.pool.device_class or self.pool.gpu_resource
        if not self.state.shapes.has_gpus:
            source = "DRA driver, and `device_class`" if self.pool.device_class else "device plugin, and `gpu_resource`"
            fix = f"If its nodes have GPUs, they do not offer {resource}. Check their {source}."
            return skipped("The pool has no GPUs.", "" if settings.LOCAL_BACKEND else fix)
        if settings.LOCAL_BACKEND and not settings.LOCAL_GPUS:
            return skipped("This portal's GPUs are pretend.", "TURNWELL_LOCAL_GPUS hands out the machine's real ones.")
        if not gpu_vendor(self.pool):
            return skipped(f"Only NVIDIA's and AMD's GPUs can be counted, and the pool has {resource}.")
        return None

    def _nccl_checks(self, usable: list[str]) -> list[PoolCheck]:
        neither = self._reason_for_no_nccl()
        if neither:
            return [_new_check(Kind.NCCL_SINGLE, neither), _new_check(Kind.NCCL_MULTI, neither)]
        nodes = self._within_limit(usable)
        with_several_gpus = [name for name in nodes if self._gpus_of(name) > 1]
        singles = [PoolCheck(kind=Kind.NCCL_SINGLE, node=name) for name in with_several_gpus]
        if not singles:  # With no node to name, the one that an autoscaler adds is tested.
            is_possible = not nodes and self.state.shapes.largest.gpus > 1
            one_gpu = skipped("A node has one GPU, so there is nothing to measure inside it.")
            singles = [_new_check(Kind.NCCL_SINGLE, None if is_possible else one_gpu)]
        is_spannable = len(nodes) > 1 or (self.can_add_nodes and self.pool.max_nodes != 1)
        return [*singles, _new_check(Kind.NCCL_MULTI, None if is_spannable else skipped("It needs two nodes."))]

    def _reason_for_no_nccl(self) -> Verdict | None:
        if not self.wants_nccl:
            return skipped("The NCCL tests were turned off.")
        if not self.state.shapes.has_gpus:
            return skipped("The pool has no GPUs.")
        if self.state.shapes.slices:
            return skipped("The NCCL tests are for pools of whole GPUs, and this one has slices.")
        if not self.test.environment:
            return skipped("No environment is known to have the NCCL tests.", advice_without_environment())
        return None

    def _within_limit(self, usable: list[str]) -> list[str]:
        """The nodes that were measured longest ago come first, so that repeated tests cover a large pool."""
        if len(usable) <= MAX_NODES:
            return usable
        last_check_ids = {node: check.pk for node, check in latest_measurements(self.pool).items()}
        chosen = set(sorted(usable, key=lambda name: last_check_ids.get(name, 0))[:MAX_NODES])
        self.test.notes.append(
            f"The NCCL tests cover {MAX_NODES} of the {len(usable):,} usable nodes. The next test takes those that "
            "were measured longest ago, unless you name its nodes."
        )
        return [name for name in usable if name in chosen]


_NO_CALLBACK = failed(
    "Pods are given no address of the portal, so their metrics, checkpoints and outputs are lost.",
    "Set TURNWELL_CALLBACK_URL (the chart's `callbackUrl`) to the portal's address as pods see it.",
)


def _new_check(kind: Kind, verdict: Verdict | None) -> PoolCheck:
    check = PoolCheck(kind=kind)
    return verdict.apply_to(check) if verdict else check
