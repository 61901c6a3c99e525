"""A backend in which nothing really runs, for histories and pools that are too long or too large for processes."""

from django.utils import timezone

from workloads.backends.protocol import LogSlice, Observation, Phase, WorkerStatus
from workloads.execution import reconciler
from workloads.logs import copying
from workloads.models import Attempt


class MemoryBackend:
    """A launched attempt is pending until it is told to run. It ends when it is told to, and not on being stopped."""

    def __init__(self, set_attribute):
        self.statuses = {}
        for module in reconciler, copying:
            set_attribute(module, "backend_of", lambda *_: self)

    def run(self, attempt):
        self._report(attempt, WorkerStatus(Phase.RUNNING, started_at=timezone.now()))

    def end(self, attempt, exit_code=0, **fields):
        now = timezone.now()
        started_at = attempt.started_at or now
        self._report(
            attempt, WorkerStatus(Phase.ENDED, exit_code=exit_code, started_at=started_at, ended_at=now, **fields)
        )

    def settle(self, workers):
        """Runs what is starting and ends what is stopping, until there is no more of either."""
        while True:
            workers.deliver()
            live = Attempt.objects.filter(ended_at=None)
            unsettled = list(live.exclude(outcome="") | live.filter(started_at=None))
            if not unsettled:
                return
            for attempt in unsettled:
                if attempt.outcome:
                    self.end(attempt, exit_code=143)
                else:
                    self.run(attempt)

    def _report(self, attempt, status):
        self.statuses[attempt.key] = dict.fromkeys(range(len(attempt.nodes)), status)
        reconciler.reconcile_attempt(attempt.pk)

    def launch(self, plan):
        self.statuses[plan.key] = dict.fromkeys(range(len(plan.nodes)), WorkerStatus(Phase.PENDING))
        return True

    def observe(self, plan):
        return Observation(self.statuses.get(plan.key, {}), exists=plan.key in self.statuses)

    def read_log(self, plan, worker, cursor):
        status = self.statuses.get(plan.key, {}).get(worker)
        yield LogSlice(b"", cursor, is_last=not status or status.phase is Phase.ENDED)

    def stop(self, plan):
        pass

    def release_gpu(self, namespace, key):
        return True

    def remove(self, plan):
        self.statuses.pop(plan.key, None)
