"""Submits the workloads of the checks whose turn has come, and skips the checks that an earlier failure rules out."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from django.conf import settings

from portal.models import PoolCheck, PoolTest
from portal.pooltest import basic_checks, nccl_checks
from portal.pooltest.environments import environment_for
from portal.pooltest.specs import MAX_NODES
from portal.pooltest.verdicts import State, conclude, failed, skipped
from quotas.rules.policies import Policy
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from tenants.auth.principal import Principal
from turnwell.errors import Invalid
from turnwell.quantities import format_duration
from workloads.models import Workload
from workloads.models.catalog import Use
from workloads.services.submission import submit

Kind = PoolCheck.Kind

_PROBE_KINDS = Kind.ADMISSION, Kind.GPUS, Kind.PORTAL, Kind.STORE
_REFUSED_FIX = "Change the policy or the quota that refuses it, or test in another project."


class Submitter:
    """Works in the transaction that holds the test's row, so that no workload is submitted twice."""

    def __init__(self, principal: Principal, test: PoolTest, gpu_memory: int | None = None) -> None:
        """`gpu_memory` is what the probe has seen, once it has."""
        self.principal = principal
        self.test = test
        self.gpu_memory = gpu_memory
        self.checks = list(test.checks.all())

    def submit_due(self) -> None:
        [admission] = self._of(Kind.ADMISSION)
        if admission.is_unsubmitted:
            self._submit_probe()
        if admission.state == State.FAILED:
            conclude(self.checks, skipped("No pod was admitted."))
        if any(check.is_open for check in self._of(*_PROBE_KINDS)):
            return
        [volume] = self._of(Kind.VOLUME)
        if volume.is_unsubmitted and self.test.volume:
            self._submit([volume], "volume", basic_checks.volume_document(self.test.volume), self.test.nodes)
        self._submit_sharer()
        try:
            self._submit_nccl_tests()
        except Invalid as invalid:  # the environment has been deleted
            unsubmitted = [check for check in self.checks if check.is_nccl and check.is_unsubmitted]
            conclude(unsubmitted, skipped(invalid.without_paths))

    def _of(self, *kinds: Kind) -> list[PoolCheck]:
        return [check for check in self.checks if check.kind in kinds]

    @cached_property
    def _state(self) -> PoolState:
        return empty_pool_state(self.test.pool, self.test.pool.quotas.none())

    def _submit_probe(self) -> None:
        """It asks for one GPU, so that it finds room in a busy pool, and shows whether the others are hidden."""
        [gpus] = self._of(Kind.GPUS)
        has_gpus = self._state.shapes.has_gpus
        document = basic_checks.probe_document(self.test.pool, gpus=int(has_gpus), counts_gpus=gpus.is_open)
        self._submit([check for check in self._of(*_PROBE_KINDS) if check.is_open], "pod", document, self.test.nodes)

    def _submit_sharer(self) -> None:
        checks = [check for check in self._of(Kind.SHARING) if check.is_unsubmitted]
        if self._of(Kind.GPUS)[0].state == State.FAILED:
            conclude(checks, skipped("A pod must see its GPUs first."))
        elif checks:
            self._submit(checks, "shared GPU", basic_checks.sharer_document(self.test.pool), self.test.nodes)

    def _submit_nccl_tests(self) -> None:
        singles = self._of(Kind.NCCL_SINGLE)
        [multi] = self._of(Kind.NCCL_MULTI)
        if self._of(Kind.GPUS)[0].state == State.FAILED:
            conclude([*singles, multi], skipped("A pod must see its GPUs first."))
        for check in singles:
            if check.is_unsubmitted:
                self._submit_single(check)
        if multi.is_unsubmitted and not any(check.is_open for check in singles):
            self._submit_multi(multi, singles)

    def _submit_single(self, check: PoolCheck) -> None:
        node = self._state.nodes.get(check.node)
        if check.node and not node:
            conclude([check], skipped("The node has left the pool."))
            return
        document = nccl_checks.single_node_document(
            environment_for(self.principal, self.test, Use.STANDARD),
            gpus=node.capacity.gpus if node else self._state.shapes.largest.gpus,
            gpu_memory=self.gpu_memory,
        )
        self._submit([check], f"NCCL on {check.node or 'a node'}", document, [check.node] if check.node else [])

    def _submit_multi(self, check: PoolCheck, singles: Sequence[PoolCheck]) -> None:
        """It spans the nodes that have passed alone, so that its bandwidth is the network's and no slow node's."""
        gpus, nodes = self._nodes_to_span(singles)
        is_sound = all(single.state == State.PASSED or not single.workload_id for single in singles)
        may_add_nodes = self.test.pool.max_nodes and not settings.LOCAL_BACKEND and not self.test.nodes and is_sound
        if len(nodes) < 2 and not may_add_nodes:
            conclude([check], skipped("It needs two like nodes that have passed alone."))
            return
        document = nccl_checks.multi_node_document(
            self.test.pool,
            environment_for(self.principal, self.test, Use.DISTRIBUTED),
            workers=max(len(nodes), 2),
            default_size=self._state.shapes.size(ResourceRequest(gpus)).per_worker,
            gpu_memory=self.gpu_memory,
        )
        self._submit([check], "NCCL across nodes", document, nodes if len(nodes) > 1 else [])

    def _nodes_to_span(self, singles: Sequence[PoolCheck]) -> tuple[int, list[str]]:
        """The commonest number of GPUs, and the nodes that have it. A node with one GPU has had no test alone."""
        passed = {check.node for check in singles if check.state == State.PASSED}
        gpus_by_node = {
            name: node.capacity.gpus
            for name, node in self._state.nodes.items()
            if node.usable and (name in passed or node.capacity.gpus == 1)
            if name in self.test.nodes or not self.test.nodes
        }
        if not gpus_by_node:
            return self._state.shapes.largest.gpus, []
        [(gpus, _)] = Counter(gpus_by_node.values()).most_common(1)
        return gpus, sorted(name for name, count in gpus_by_node.items() if count == gpus)[:MAX_NODES]

    def _submit(self, checks: Sequence[PoolCheck], subject: str, document: dict[str, object], nodes: list[str]) -> None:
        test = self.test
        time_limit = (nccl_checks if checks[0].is_nccl else basic_checks).TIME_LIMIT_SECONDS
        longest_times = [scope.policy_max_time_limit for scope in Policy.for_scope(test.project).scopes]
        common = {
            "name": f"Test of {test.pool.name}: {subject}"[:200],
            "project": test.project.name,
            "pool": test.pool.name,
            "time_limit": format_duration(min(filter(None, [time_limit, *longest_times]))),
        }
        try:
            workload = submit(self.principal, document | common, waives_labels=True)
        except Invalid as invalid:
            detail = f"Its workload was refused. {invalid.without_paths}"
            verdict = skipped if checks[0].is_nccl else failed
            conclude(checks[:1], verdict(detail, _REFUSED_FIX))
            return
        # The scheduler reads the workload only after this transaction.
        Workload.objects.filter(pk=workload.pk).update(only_nodes=nodes or None, never_preempts=True)
        for check in checks:
            check.workload = workload
            check.save(update_fields=["workload"])
